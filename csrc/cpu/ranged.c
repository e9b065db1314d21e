// Wide integers are mostly small ones. These rows look at the operands first, and hand the product
// to the fastest kernel that is exact for what they hold: one for bytes, for floats, or their own.
#include "base/integers.h"
#include "cpu/kernels/kernels.h"
#include "host/convert.h"
#include "host/tasks.h"
#include "select/architecture.h"

enum { CHUNK = 1024, LEAST_MULTIPLY_ADDS = 1 << 13 }; // that repay looking

// Every value lies from -digits - 1, or else from 0, to `digits`.
typedef struct {
    View view;
    atomic_uint_fast64_t digits;
    atomic_bool has_negatives;
} Range;

static void scan_some(void *context, int64_t task, int seat) {
    (void)seat;
    Range *range = context;
    const View *view = &range->view;
    const int last = view->rank - 1;
    const int64_t end = min((task + 1) * TASK_ELEMENTS, view_size(view));
    uint64_t values[CHUNK], digits = 0, signs = 0;
    for (int64_t at = task * TASK_ELEMENTS, count = 0; at < end; at += count) {
        count = min(min(CHUNK, end - at), view->shape[last] - at % view->shape[last]);
        convert_line(dense_line(values, TYPE_I64),
                     view_line(view, view_address(view, view->rank, at), last), view->type, count);
        for (int64_t i = 0; i < count; i++) {
            digits |= values[i] ^ -(values[i] >> 63);
            signs |= values[i];
        }
    }
    range->digits |= digits;
    if (signs >> 63) range->has_negatives = true;
}

static Status scan(Range *range, const View *operand, Run *run) {
    View same = range->view = *operand;
    view_collapse(&range->view);
    view_collapse(&same);
    views_simplify(&range->view, &same);
    TRY(run_tasks(run, ceil_div(view_size(&same), TASK_ELEMENTS), scan_some, range));
    // A uint64 with its top bit set reads as a negative number, which it is not.
    if (operand->type == TYPE_U64 && range->has_negatives) range->digits = UINT64_MAX;
    return STATUS_OK;
}

static Type byte_that_holds(const Range *range) {
    if (range->digits <= INT8_MAX) return TYPE_I8;
    return range->digits <= UINT8_MAX && !range->has_negatives ? TYPE_U8 : TYPE_NONE;
}

// Keeps in `*kernel` and in the problem whichever is faster: what they have, or these types.
static void consider(const Kernel **kernel, Problem *problem, Type a, Type b, Type sum) {
    Arithmetic arithmetic = problem->arithmetic;
    arithmetic.a = a;
    arithmetic.b = b;
    arithmetic.sum = sum;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if ((*row)->backend != BACKEND_CPU || (*row)->cpu.drive != cpu_drive ||
            (*kernel && (*row)->rate <= (*kernel)->rate) || !kernel_runs_on(*row, NULL) ||
            kernel_deepest_slice(*row, &arithmetic) == 0) {
            continue;
        }
        *kernel = *row;
        problem->arithmetic = arithmetic;
    }
}

static Status drive_by_range(const Kernel *own, const Problem *problem, Run *run) {
    const Arithmetic *types = &problem->arithmetic;
    Problem narrowed;
    problem_copy(&narrowed, problem);
    const Kernel *kernel = NULL;
    consider(&kernel, &narrowed, types->a, types->b, types->sum);
    if (problem_multiply_adds(problem) >= LEAST_MULTIPLY_ADDS) {
        Range a = {0}, b = {0};
        TRY(scan(&a, &problem->a, run));
        TRY(scan(&b, &problem->b, run));
        const double largest_sum = ((double)a.digits + a.has_negatives) *
                                   ((double)b.digits + b.has_negatives) *
                                   (double)problem_k(problem);
        const bool are_bytes = byte_that_holds(&a) != TYPE_NONE && byte_that_holds(&b) != TYPE_NONE;
        const Type of_bytes = largest_sum < 0x1p31 ? TYPE_I32 : own->sum_type;
        if (are_bytes)
            consider(&kernel, &narrowed, byte_that_holds(&a), byte_that_holds(&b), of_bytes);
        if (largest_sum < 0x1p24) consider(&kernel, &narrowed, TYPE_F32, TYPE_F32, TYPE_F32);
        if (largest_sum < 0x1p53) consider(&kernel, &narrowed, TYPE_F64, TYPE_F64, TYPE_F64);
    }
    return cpu_drive(kernel, &narrowed, run);
}

// Their rates are just above those of the kernels that take any value.
#define RANGED_ROW(kernel_name, type, speed)                                                       \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_CPU,                                                                       \
     .algorithm = &DIRECT,                                                                         \
     .operand_types = TYPE_BIT(type),                                                              \
     .packed_type = TYPE_NONE,                                                                     \
     .sum_type = (type),                                                                           \
     .tile_m = TILE_ROWS,                                                                          \
     .tile_n = 16,                                                                                 \
     .tile_k = STEP_WORDS,                                                                         \
     .rate = (speed),                                                                              \
     .cpu.drive = drive_by_range}

const Kernel RANGED_KERNELS[] = {
    RANGED_ROW("cpu_i32_ranged", TYPE_I32, 5.5F),
    RANGED_ROW("cpu_i64_ranged", TYPE_I64, 2.5F),
    {0},
};
