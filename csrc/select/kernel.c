#include "select/kernel.h"

#include <stdlib.h>

#include "base/integers.h"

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

const Kernel *fastest_simt_kernel(Type sum) {
    const Kernel *fastest = NULL;
    for (const Kernel *const *row = table; *row; row++) {
        const bool fits = (*row)->backend == BACKEND_SIMT && (*row)->sum_type == sum;
        if (fits && (!fastest || (*row)->rate > fastest->rate)) fastest = *row;
    }
    return fastest;
}

bool kernel_runs_on(const Kernel *kernel, const GpuTraits *gpu) {
    if (kernel_is_on_host(kernel)) return !kernel->cpu.is_supported || kernel->cpu.is_supported();
    // Later architectures dropped the instruction.
    if (kernel->backend == BACKEND_WGMMA) return gpu && gpu->architecture == 90;
    return gpu && gpu->architecture >= kernel->gpu.min_architecture &&
           gpu->shared_bytes >= kernel->gpu.shared_bytes;
}

// Tensor cores chop, so a sum of terms of one sign falls short by 1e-4 after 2^14 of them. The
// other kernels add short runs to their sum, to nearest, which takes 2^18 terms to do as badly at
// worst.
int64_t kernel_longest_float_sum(const Kernel *kernel) {
    if (kernel->sum_type != TYPE_F32) return IMPOSSIBLE_SIZE;
    const bool adds_runs = kernel->backend == BACKEND_SIMT || kernel->backend == BACKEND_CPU ||
                           kernel->scheme == SCHEME_SPLIT ||
                           (kernel->operand_types & TYPE_BIT(TYPE_E4M3));
    return adds_runs ? 1 << 18 : 1 << 14;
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
