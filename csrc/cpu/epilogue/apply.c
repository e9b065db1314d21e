#include "cpu/epilogue/apply.h"

#include "base/minifloat.h"
#include "cpu/epilogue/activate.h"
#include "problem/formulas/complex.h"

typedef union {
    float f32[MAX_EPILOGUE_LINE];
    double f64[MAX_EPILOGUE_LINE];
    uint32_t u32[MAX_EPILOGUE_LINE]; // unsigned, so that overflow wraps
    uint64_t u64[MAX_EPILOGUE_LINE];
} Values;

static void scale_and_add(const Problem *problem, Values *sums, const Values *c, int count) {
#define APPLY(Number, member, part)                                                                \
    for (int i = 0; i < count; i++) {                                                              \
        sums->member[i] *= (Number)problem->epilogue.alpha.part;                                   \
        if (c) sums->member[i] += (Number)problem->epilogue.beta.part * c->member[i];              \
    }
    switch (problem->arithmetic.epilogue) {
    case TYPE_F32: APPLY(float, f32, real) break;
    case TYPE_F64: APPLY(double, f64, real) break;
    case TYPE_I32: APPLY(uint32_t, u32, integer) break;
    default: APPLY(uint64_t, u64, integer) break;
    }
#undef APPLY
}

static bool read_line(Values *values, const Problem *problem, Role role, char *const at[], int axis,
                      int count) {
    const Type type = problem->arithmetic.epilogue;
    return convert_line(dense_line(values, type), view_line(&problem->views[role], at[role], axis),
                        type, count);
}

static void store_preactivation(const Problem *problem, Values *values, Preactivation which,
                                char *const at[], int axis, int count) {
    const int64_t past_d = problem->epilogue.to_preactivation[which];
    if (!past_d) return;
    convert_line(view_line(&problem->d, at[ROLE_D] + past_d, axis),
                 dense_line(values, problem->arithmetic.epilogue), problem->arithmetic.result,
                 count);
}

static bool apply_vectors_and_activation(const Problem *problem, Values *sums, char *const at[],
                                         int axis, int count) {
    const bool is_double = problem->arithmetic.epilogue == TYPE_F64;
#define COMBINE(operator)                                                                          \
    for (int i = 0; i < count && is_double; i++) sums->f64[i] operator inputs.f64[i];              \
    for (int i = 0; i < count && !is_double; i++) sums->f32[i] operator inputs.f32[i]
    Values inputs;
    bool overflowed = false;
    for (int index = 0; index < EPILOGUE_VECTOR_COUNT; index++) {
        const EpilogueVector *vector = &EPILOGUE_VECTORS[index];
        if (!at[vector->role]) continue;
        overflowed |= read_line(&inputs, problem, vector->role, at, axis, count);
        if (vector->is_added) {
            COMBINE(+=);
        } else {
            COMBINE(*=);
        }
    }
    store_preactivation(problem, sums, OF_WEIGHT, at, axis, count);
    if (at[ROLE_GATE_SUMS]) {
        read_line(&inputs, problem, ROLE_GATE_SUMS, at, axis, count);
        store_preactivation(problem, &inputs, OF_GATE, at, axis, count);
    }
    Values *activated = at[ROLE_GATE_SUMS] ? &inputs : sums;
    if (is_double) activate_doubles(problem->epilogue.activation, activated->f64, count);
    if (!is_double) activate_floats(problem->epilogue.activation, activated->f32, count);
    if (at[ROLE_GATE_SUMS]) {
        COMBINE(*=);
    }
#undef COMBINE
    return overflowed;
}

#define TIMES(x, y) ((x) * (y))
DEFINE_COMPLEX_EPILOGUE(complex64_epilogue, float, TIMES)
DEFINE_COMPLEX_EPILOGUE(complex128_epilogue, double, TIMES)

static bool finish_complex_line(const Problem *problem, Line sums, char *const at[], int axis,
                                int count) {
    const Type type = type_complex(problem->arithmetic.epilogue);
    const Scalar alpha = problem->epilogue.alpha, beta = problem->epilogue.beta;
    const bool reads_c = problem_reads_c(problem);
    bool overflowed = false;
    union {
        float f32[MAX_EPILOGUE_LINE][2];
        double f64[MAX_EPILOGUE_LINE][2];
    } values, c;
    if (reads_c || alpha.real != 1 || alpha.imaginary != 0 || sums.type != type) {
        convert_line(dense_line(&values, type), sums, type, count);
        sums = dense_line(&values, type);
        overflowed = reads_c && convert_line(dense_line(&c, type),
                                             view_line(&problem->c, at[ROLE_C], axis), type, count);
        for (int i = 0; i < count && type == TYPE_C64; i++)
            complex64_epilogue(values.f32[i], alpha, beta, reads_c ? c.f32[i] : NULL);
        for (int i = 0; i < count && type == TYPE_C128; i++)
            complex128_epilogue(values.f64[i], alpha, beta, reads_c ? c.f64[i] : NULL);
    }
    convert_line(view_line(&problem->d, at[ROLE_D], axis), sums, problem->arithmetic.result, count);
    return overflowed;
}

bool cpu_finish_line(const Problem *problem, Backend backend, Line sums, char *const at[ROLE_COUNT],
                     int axis, int count) {
    if (problem_is_complex(problem)) return finish_complex_line(problem, sums, at, axis, count);
    const Type type = problem->arithmetic.epilogue;
    const bool reads_c = problem_reads_c(problem);
    const bool is_linear = epilogue_class(&problem->epilogue) == EPILOGUE_LINEAR;
    const Line result = view_line(&problem->d, at[ROLE_D], axis);
    if (!reads_c && problem->epilogue.alpha.real == 1 && sums.type == type && is_linear) {
        convert_line(result, sums, problem->arithmetic.result, count);
        return false;
    }
    Values values, addends;
    convert_line(dense_line(&values, type), sums, type, count);
    bool overflowed = !is_linear && apply_vectors_and_activation(problem, &values, at, axis, count);
    if (reads_c) overflowed |= read_line(&addends, problem, ROLE_C, at, axis, count);
    scale_and_add(problem, &values, reads_c ? &addends : 0, count);
    if (backend == BACKEND_EMULATED && type == TYPE_F32) {
        for (int i = 0; i < count; i++) values.f32[i] = with_gpus_nan(values.f32[i]);
    }
    convert_line(result, dense_line(&values, type), problem->arithmetic.result, count);
    return overflowed;
}
