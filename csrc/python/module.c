// tcgemm._core. Importing it makes no CUDA call, so a process may still fork and use the GPU.
#define OWNS_NUMPY_API
#include "cpu/cpu.h"
#include "python/accelerate/loops.h"
#include "python/accelerate/tally.h"
#include "python/arrays/array.h"
#include "python/arrays/dlpack.h"
#include "python/arrays/exchange.h"
#include "python/arrays/owners.h"
#include "python/arrays/storage.h"
#include "python/inspect/cost_model.h"
#include "python/inspect/explain.h"
#include "python/inspect/machine.h"
#include "python/inspect/tuned.h"
#include "python/options.h"
#include "python/products/gate_gradients.h"
#include "python/products/products.h"

// Each product's docstring ends in the options' own: see tcgemm/_products.py.
#define OPTIONS                                                                                    \
    "backend='auto', precision=None, accumulate=None, reproducible=False, device=None, "           \
    "stream=None, threads=None, memory_limit=None, progress=None)\n--\n\n"

PyDoc_STRVAR(
    GEMM_DOC,
    "gemm(a, b, c=None, *, alpha=1, beta=None, out=None, out_dtype=None, " OPTIONS
    "Return alpha * a @ b + beta * c.\n\n"
    "Shapes follow numpy.matmul, and c broadcasts to the result. beta defaults to 1 when c\n"
    "is given. The result has the type of the sum (float32 for float16; int32 for int8, or\n"
    "int64 where that could wrap) unless out_dtype or out names another. It is of a's kind,\n"
    "and on a's device, unless out is given.");

PyDoc_STRVAR(MATMUL_DOC,
             "matmul(a, b, /, out=None, *, dtype=None, " OPTIONS
             "Return a @ b, with the result type and the rules of numpy.matmul.\n\n"
             "The result is of a's kind, and on a's device, unless out is given. Of PyTorch's or\n"
             "JAX's bfloat16 it is bfloat16, as in those libraries.");

PyDoc_STRVAR(
    LINEAR_DOC,
    "linear(x, weight, bias=None, *, activation=None, gate=None, offsets=None, residual=None, "
    "out=None, out_dtype=None, " OPTIONS "Return activation(x @ weight.T + bias) + residual.\n\n"
    "weight is (out_features, in_features), and x is rounded to its type, with a scale for\n"
    "each row where that type has less range. With a Quantized weight x keeps 16 bits, unless\n"
    "precision is 'int8' or 'fp8'. activation is None, 'relu', 'gelu', 'gelu_tanh', 'silu',\n"
    "'tanh' or 'sigmoid'. The result has x's type unless out_dtype or out names another. It is\n"
    "of x's kind, and on x's device, unless out is given.\n\n"
    "With gate, a second weight of the same shape and type, it is\n"
    "activation(x @ gate.T) * (x @ weight.T + bias) + residual.\n\n"
    "With offsets, weight is (experts, out_features, in_features), bias (experts, out_features)\n"
    "and x (rows, in_features). offsets[e] is the end of expert e's rows, and rows past the\n"
    "last give 0.");

PyDoc_STRVAR(
    NEAREST_DOC,
    "nearest(queries, points, k=1, *, metric='euclidean', " OPTIONS
    "Return (values, indices) of the k nearest rows of points, for each row of queries.\n\n"
    "The nearest comes first. Values are distances for 'euclidean', and similarities for\n"
    "'cosine' and 'dot'. They are those of brute force in float64, rounded to float32 unless\n"
    "an array has more digits. Ties go to the lower index, and NaN comes last. Both results\n"
    "are of the queries' kind and on their device, and neither has a gradient.");

#define FASTCALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS

static PyMethodDef functions[] = {
    {"gemm", FASTCALL(py_gemm), GEMM_DOC},
    {"matmul", FASTCALL(py_matmul), MATMUL_DOC},
    {"linear", FASTCALL(py_linear), LINEAR_DOC},
    {"nearest", FASTCALL(py_nearest), NEAREST_DOC},
    {"grouped_gemm", FASTCALL(py_grouped_gemm), NULL},
    {"explain", FASTCALL(py_explain), NULL},
    {"survey", FASTCALL(py_survey), NULL},
    {"workload", FASTCALL(py_workload), NULL},
    {"predict", py_predict, METH_VARARGS, NULL},
    {"fitted", py_fitted, METH_O, NULL},
    {"set_tuned", py_set_tuned, METH_O, NULL},
    {"check_acceleration", FASTCALL(py_check_acceleration), NULL},
    {"replace_loops", FASTCALL(py_replace_loops), NULL},
    {"restore_loops", py_restore_loops, METH_NOARGS, NULL},
    {"take_tally", py_take_tally, METH_NOARGS, NULL},
    {"check_options", FASTCALL(py_check_options), NULL},
    {"operand", FASTCALL(py_operand), NULL},
    {"output", FASTCALL(py_output), NULL},
    {"device", FASTCALL(py_device), NULL},
    {"empty", FASTCALL(py_empty), NULL},
    {"empty_on_host", py_empty_on_host, METH_O, NULL},
    {"copy", FASTCALL(py_copy), NULL},
    {"conjugate", FASTCALL(py_conjugate), NULL},
    {"quantize", FASTCALL(py_quantize), NULL},
    {"dequantize", FASTCALL(py_dequantize), NULL},
    {"gate_gradients", FASTCALL(py_gate_gradients), NULL},
    {"borrow", py_borrow, METH_VARARGS, NULL},
    {"to_dlpack", py_to_dlpack, METH_VARARGS, NULL},
    {"from_dlpack", py_from_dlpack, METH_VARARGS, NULL},
    {"is_exchange_table", py_is_exchange_table, METH_O, NULL},
    {"current_work_stream", py_current_work_stream, METH_VARARGS, NULL},
    {"trust_exchange", py_trust_exchange, METH_VARARGS, NULL},
    {"stop_releasing", py_stop_releasing, METH_NOARGS, NULL},
    {"synchronize", py_synchronize, METH_NOARGS,
     "Wait for all work on the GPUs that tcgemm has used."},
    {"empty_cache", py_empty_cache, METH_NOARGS,
     "Give back the device and host memory that is kept for reuse."},
    {"memory_use", py_memory_use, METH_O, NULL},
    {"set_host_limits", py_set_host_limits, METH_VARARGS, NULL},
    {"in_default_float_mode", py_in_default_float_mode, METH_O, NULL},
    {"gpus", py_gpus, METH_NOARGS, NULL},
    {"kernels", py_kernels, METH_NOARGS, NULL},
    {"cpu_features", py_cpu_features, METH_NOARGS, NULL},
    {"connect", py_connect, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tcgemm._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (!module || arguments_init() != STATUS_OK || array_init(module) != STATUS_OK ||
        PyModule_AddIntConstant(module, "cuda_version", runtime.cuda_version) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
    if (!*kernel_table()) {
        runtime.register_kernels();
        cpu_register_kernels();
    }
    return module;
}
