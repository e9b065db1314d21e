#include "select/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"

enum { MAX_KERNELS = 256 };

static const Kernel *table[MAX_KERNELS + 1];
static int table_size;

void kernels_register(const Kernel rows[]) {
    for (; rows->name; rows++) {
        if (table_size == MAX_KERNELS) abort(); // at import, so whoever added the row sees it
        table[table_size++] = rows;
    }
}

const Kernel *const *kernel_table(void) { return table; }

Choice choice_fallback(const Choice *choice) {
    if (!choice->fallback.kernel) return *choice;
    return (Choice){choice->fallback.kernel, choice->fallback.partition,
                    choice->fallback.slice_depth, choice->fallback.stream_k_blocks,
                    .is_triangular = choice->fallback.is_triangular};
}

Choice choice_with_fallback(Choice choice, const Choice *fallback, Prospects prospects) {
    choice.fallback.kernel = fallback->kernel;
    choice.fallback.partition = fallback->partition;
    choice.fallback.slice_depth = fallback->slice_depth;
    choice.fallback.stream_k_blocks = fallback->stream_k_blocks;
    choice.fallback.is_triangular = fallback->is_triangular;
    choice.prospects = prospects;
    return choice;
}

static bool allow_if_named(Options *options, const char *given, const char *name,
                           BackendSet backends, const Kernel *kernel) {
    if (strcmp(given, name) != 0) return false;
    options->backend_name = name;
    options->backends = backends;
    options->kernel = kernel;
    return true;
}

bool options_set_backend(Options *options, const char *name) {
    if (allow_if_named(options, name, "auto", ANY_BACKEND, NULL)) return true;
    if (allow_if_named(options, name, "gpu", GPU_BACKENDS, NULL)) return true;
    for (Backend backend = 0; backend < BACKEND_COUNT; backend++) {
        if (allow_if_named(options, name, BACKEND_NAMES[backend], BACKEND_BIT(backend), NULL)) {
            return true;
        }
    }
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (allow_if_named(options, name, (*row)->name, BACKEND_BIT((*row)->backend), *row)) {
            return true;
        }
    }
    return false;
}

// Strands have no runs, so they are kept short.
int64_t kernel_longest_float_sum(const Kernel *kernel) {
    if (kernel->sum_type != TYPE_F32) return IMPOSSIBLE_SIZE;
    if (kernel->gpu.strands > 0) return (int64_t)kernel->gpu.strands << 9;
    return kernel->promotes ? LONGEST_PROMOTED_SUM : LONGEST_CHOPPED_SUM;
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

int64_t kernel_deepest_slice(const Kernel *kernel, const Arithmetic *arithmetic) {
    if (kernel_input_type(kernel, arithmetic->a) == TYPE_NONE ||
        kernel_input_type(kernel, arithmetic->b) == TYPE_NONE) {
        return 0;
    }
    const int64_t limit = kernel_is_on_host(kernel) ? INT64_MAX : MAX_SLICE_DEPTH;
    const Type sum = arithmetic->sum == TYPE_U64 ? TYPE_I64 : arithmetic->sum;
    if (kernel->sum_type == sum) return limit;
    if (kernel->sum_type == TYPE_I32 && sum == TYPE_I64) {
        const int64_t exact = arithmetic_exact_int32_depth(arithmetic);
        // The CPU's driver cuts K by itself.
        return kernel_is_on_host(kernel) && exact > 0 ? limit : min(limit, exact);
    }
    return 0;
}
