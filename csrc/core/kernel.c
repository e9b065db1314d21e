#include "core/kernel.h"

#include <stdlib.h>

enum { MAX_KERNELS = 256 };

const char *const BACKEND_NAMES[BACKEND_COUNT] = {
    [BACKEND_WGMMA] = "wgmma", [BACKEND_WMMA] = "wmma",         [BACKEND_SIMT] = "simt",
    [BACKEND_CPU] = "cpu",     [BACKEND_EMULATED] = "emulated",
};

static const Kernel *table[MAX_KERNELS + 1];
static int table_size;

void kernels_register(const Kernel rows[]) {
    for (; rows->name; rows++) {
        if (table_size == MAX_KERNELS) abort(); // at import, so whoever added the row sees it
        table[table_size++] = rows;
    }
}

const Kernel *const *kernel_table(void) { return table; }

bool kernel_runs_on(const Kernel *kernel, const GpuTraits *gpu) {
    if (kernel_is_on_host(kernel)) return !kernel->cpu.is_supported || kernel->cpu.is_supported();
    // Later architectures dropped the instruction.
    if (kernel->backend == BACKEND_WGMMA) return gpu && gpu->architecture == 90;
    return gpu && gpu->architecture >= kernel->gpu.min_architecture &&
           gpu->shared_bytes >= kernel->gpu.shared_bytes;
}

// Sums wrap, so integers as wide as the sum give the same bits whether signed or not.
static bool is_congruent(const Kernel *kernel, Type input, Type type) {
    return input == kernel->sum_type && !type_is_float(input) && !type_is_float(type) &&
           type_size(type) == type_size(input);
}

Type kernel_input_type(const Kernel *kernel, Type type) {
    for (TypeSet rest = kernel->operand_types; rest; rest &= rest - 1) {
        const Type input = (Type)__builtin_ctz(rest);
        if (type_holds(input, type) || is_congruent(kernel, input, type)) {
            return kernel->packed_type == TYPE_NONE ? input : kernel->packed_type;
        }
    }
    return TYPE_NONE;
}
