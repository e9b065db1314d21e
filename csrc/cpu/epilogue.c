#include "cpu/epilogue.h"

typedef union {
    float f32[MAX_EPILOGUE_LINE];
    double f64[MAX_EPILOGUE_LINE];
    uint32_t u32[MAX_EPILOGUE_LINE]; // unsigned, so that overflow wraps
    uint64_t u64[MAX_EPILOGUE_LINE];
} Values;

static void scale_and_add(const Problem *problem, Values *sums, const Values *c, int count) {
#define APPLY(Number, member, part)                                                                \
    for (int i = 0; i < count; i++) {                                                              \
        sums->member[i] *= (Number)problem->alpha.part;                                            \
        if (c) sums->member[i] += (Number)problem->beta.part * c->member[i];                       \
    }
    switch (problem->arithmetic.epilogue) {
    case TYPE_F32: APPLY(float, f32, real) break;
    case TYPE_F64: APPLY(double, f64, real) break;
    case TYPE_I32: APPLY(uint32_t, u32, integer) break;
    default: APPLY(uint64_t, u64, integer) break;
    }
#undef APPLY
}

bool cpu_finish_line(const Problem *problem, Line sums, char *c, char *d, int axis, int count) {
    const Type type = problem->arithmetic.epilogue;
    const bool reads_c = problem_reads_c(problem);
    const Line result = view_line(&problem->d, d, axis);
    if (!reads_c && problem->alpha.real == 1 && sums.type == type) {
        convert_line(result, sums, problem->arithmetic.result, count);
        return false;
    }
    Values values, addends;
    bool overflowed = false;
    convert_line(dense_line(&values, type), sums, type, count);
    if (reads_c) {
        const Line from = view_line(&problem->c, c, axis);
        overflowed = convert_line(dense_line(&addends, type), from, type, count);
    }
    scale_and_add(problem, &values, reads_c ? &addends : 0, count);
    convert_line(result, dense_line(&values, type), problem->arithmetic.result, count);
    return overflowed;
}
