// gemm: alpha * a @ b + beta * c.
#include "python/products/products.h"
#include "python/products/run.h"

static bool is_complex(PyObject *value) {
    if (PyArray_Check(value)) return PyArray_ISCOMPLEX((PyArrayObject *)value);
    return PyComplex_Check(value) || PyArray_IsScalar(value, ComplexFloating);
}

static Status parse_complex(PyObject *value, const char *name, Type result, Scalar *scalar) {
    if (!type_is_complex(result)) {
        return fail_on_value(STATUS_TYPE_ERROR, name, value,
                             "a real scalar, unless an operand or out_dtype is complex");
    }
    PyObject *number = PyObject_CallFunctionObjArgs((PyObject *)&PyComplex_Type, value, NULL);
    TRY(raised_unless(number));
    *scalar = (Scalar){PyComplex_RealAsDouble(number), 0, PyComplex_ImagAsDouble(number)};
    Py_DECREF(number);
    return STATUS_OK;
}

static Status parse_number(PyObject *value, const char *name, Type result, Scalar *scalar) {
    const bool is_scalar = !PyArray_Check(value) || PyArray_NDIM((PyArrayObject *)value) == 0;
    if (is_scalar && is_complex(value)) return parse_complex(value, name, result, scalar);
    *scalar = (Scalar){is_scalar ? PyFloat_AsDouble(value) : 0, 0, 0};
    if (!is_scalar || PyErr_Occurred())
        return fail_on_value(STATUS_TYPE_ERROR, name, value,
                             type_is_complex(result) ? "a scalar" : "a real scalar");
    if (!type_is_integer(result)) return STATUS_OK;
    if (!isfinite(scalar->real) || scalar->real != floor(scalar->real)) {
        return fail_on_value(
            STATUS_TYPE_ERROR, name, value,
            "integral for an integer result; out_dtype=np.float32 allows fractions");
    }
    PyObject *exact = PyNumber_Long(value); // a double loses the low bits of a large integer
    TRY(raised_unless(exact));
    scalar->integer = PyLong_AsUnsignedLongLongMask(exact);
    Py_DECREF(exact);
    return STATUS_OK;
}

static Status parse_scalar(const Call *call, PyObject *value, const char *name, Scalar *scalar) {
    const Type result = call->problem.arithmetic.result;
    if (PyFloat_Check(value) || PyLong_Check(value))
        return parse_number(value, name, result, scalar);
    PyObject *plain = PyObject_CallFunction(hooks.plain_scalar, "ssO", call->function, name, value);
    const Status status = plain ? parse_number(plain, name, result, scalar) : STATUS_RAISED;
    Py_XDECREF(plain);
    return status;
}

static Status describe_c(Call *call) {
    Problem *p = &call->problem;
    if (!call->c) {
        if (!problem_reads_c(p)) return STATUS_OK;
        return fail_on_value(STATUS_VALUE_ERROR, "beta", call->arguments[KEY_BETA],
                             "0 where there is no c to multiply");
    }
    TRY(describe_array(call->c, "c", &p->c));
    if (problem_reads_c(p) && type_is_complex(p->c.type) && !problem_is_complex(p)) {
        return fail(STATUS_TYPE_ERROR, "c is %s, so an operand or out_dtype must be complex too",
                    type_name(p->c.type));
    }
    if (problem_reads_c(p) && type_is_float(p->c.type) && type_is_integer(p->arithmetic.result)) {
        return fail(STATUS_TYPE_ERROR,
                    "c is %s, but an integer result needs an integer type; "
                    "out_dtype=np.float32 allows any",
                    type_name(p->c.type));
    }
    if (view_broadcast(&p->c, &p->d)) return STATUS_OK;
    TRY(describe_array(call->c, "c", &p->c));
    return fail(STATUS_VALUE_ERROR, "c is %s, which does not broadcast to the result, %s",
                view_shape_text(&p->c).text, view_shape_text(&p->d).text);
}

static Status widen_default_result(Call *call) {
    Problem *p = &call->problem;
    const Type wide = arithmetic_widened_result(
        &p->arithmetic, p->a.shape[p->a.rank - 1], p->epilogue.alpha.real,
        problem_reads_c(p) ? p->c.type : TYPE_NONE, p->epilogue.beta.real);
    if (wide == TYPE_I32) return STATUS_OK;
    return arithmetic_for_gemm(&p->arithmetic, p->a.type, p->b.type, wide, &call->context.options);
}

static Status describe_gemm(Call *call) {
    Problem *p = &call->problem;
    TRY(call_import_product(call));
    TRY(call_describe_operands(call));
    TRY(call_describe_result(call, false));
    Type result = TYPE_NONE;
    TRY(call_parse_result_type(call, &result));
    TRY(arithmetic_for_gemm(&p->arithmetic, p->a.type, p->b.type, result, &call->context.options));

    PyObject *alpha = call->arguments[KEY_ALPHA];
    PyObject *beta = call->arguments[KEY_BETA];
    if (call->c) p->epilogue.beta = SCALAR_ONE;
    if (alpha) TRY(parse_scalar(call, alpha, "alpha", &p->epilogue.alpha));
    if (is_given(beta)) TRY(parse_scalar(call, beta, "beta", &p->epilogue.beta));
    TRY(describe_c(call));
    const bool may_widen = result == TYPE_NONE && p->arithmetic.result == TYPE_I32;
    return may_widen ? widen_default_result(call) : STATUS_OK;
}

const Product GEMM = {
    .name = "gemm",
    .signature = {{KEY_A, KEY_B, KEY_C},
                  3,
                  2,
                  PRODUCT_KEYS | KEY_BIT(KEY_A) | KEY_BIT(KEY_B) | KEY_BIT(KEY_C) |
                      KEY_BIT(KEY_ALPHA) | KEY_BIT(KEY_BETA) | KEY_BIT(KEY_OUT_DTYPE)},
    .names = {"a", "b", "c", "out"},
    .describe = describe_gemm,
    .run = call_run,
};
