#include "python/products/products.h"

static const Product *const PRODUCTS[] = {&GEMM,           &MATMUL,       &LINEAR,
                                          &NEAREST_POINTS, &GROUPED_GEMM, NULL};

static PyObject *run(const Product *product, PyObject *const *values, Py_ssize_t count,
                     PyObject *names) {
    return call_product(product, (Action){product->name, 0, product->run}, values, count, names);
}

PyObject *py_gemm(FASTCALL_PARAMETERS) { return run(&GEMM, values, count, names); }
PyObject *py_matmul(FASTCALL_PARAMETERS) { return run(&MATMUL, values, count, names); }
PyObject *py_linear(FASTCALL_PARAMETERS) { return run(&LINEAR, values, count, names); }
PyObject *py_nearest(FASTCALL_PARAMETERS) { return run(&NEAREST_POINTS, values, count, names); }
PyObject *py_grouped_gemm(FASTCALL_PARAMETERS) { return run(&GROUPED_GEMM, values, count, names); }

PyObject *call_named_product(Action action, PyObject *const *values, Py_ssize_t count,
                             PyObject *names) {
    for (const Product *const *row = PRODUCTS; *row && count > 0; row++) {
        if (is_text(values[0], (*row)->name))
            return call_product(*row, action, values + 1, count - 1, names);
    }
    return PyErr_Format(PyExc_TypeError, "the first argument must name a product");
}
