#include "problem/nearest.h"

#include "problem/formulas/filter.h"

enum {
    TENSOR_CORE_TYPES = TYPE_BIT(TYPE_F16) | TYPE_BIT(TYPE_BF16) | TYPE_BIT(TYPE_I8) |
        TYPE_BIT(TYPE_U8),
};

static Type float_that_holds(Type type) { return type_holds(TYPE_F32, type) ? TYPE_F32 : TYPE_F64; }

Type nearest_row_type(Type type) {
    return TENSOR_CORE_TYPES & TYPE_BIT(type) ? type : float_that_holds(type);
}

// Sketches are centred, which suits more data, and they cost points from the host no time.
static bool can_multiply_rows(const Problem *p) {
    const Type type = p->b.type;
    return p->b.device != HOST && p->a.type == type && (TENSOR_CORE_TYPES & TYPE_BIT(type)) &&
           !view_is_broadcast(&p->b) &&
           (type_is_float(type) ||
            view_rows(&p->b) <= arithmetic_exact_int32_depth(&(Arithmetic){.a = type, .b = type}));
}

// Where two of a query's nearest share a bin, all its points are read. A large bin must save more
// bytes of the kernel's output than that costs.
static int choose_bin_size(const Problem *p, int64_t count) {
    const double points = (double)view_columns(&p->b);
    const double shared_bins = (double)count * (double)(count - 1) / 2 * LARGE_BIN / points;
    const double row_bytes = (double)view_rows(&p->b) * type_size(p->b.type) + 256;
    const double saved = 2 * points * sizeof(BinTop) / SMALL_BIN;
    return points >= POINTS_PER_ERROR && shared_bins * LARGE_BIN * row_bytes < saved ? LARGE_BIN
                                                                                     : SMALL_BIN;
}

void problem_describe_nearest(Problem *p, Metric metric, int64_t count) {
    const bool has_sketches = !can_multiply_rows(p);
    const Type operand = has_sketches ? TYPE_F16 : p->b.type;
    const Type sum = type_is_float(operand) ? TYPE_F32 : TYPE_I32;
    const Type value =
        float_that_holds(p->a.type) == TYPE_F64 ? TYPE_F64 : float_that_holds(p->b.type);
    p->arithmetic = (Arithmetic){operand, operand, sum, sum, value};
    p->epilogue.reduction =
        (Reduction){REDUCE_TO_NEAREST, metric, choose_bin_size(p, count), has_sketches, 0};
    view_copy(&p->d, &p->a);
    p->d.shape[p->d.rank - 1] = count;
    view_copy(&p->views[ROLE_INDICES], &p->d);
}
