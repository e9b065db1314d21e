// Making and filling arrays, for tcgemm/_array. Each function takes the name of the public
// function to blame first, and the options as keywords.
#pragma once

#include "python/arguments.h"

PyObject *py_operand(FASTCALL_PARAMETERS); // (function, x, its name) -> ndarray or DeviceArray
PyObject *py_output(FASTCALL_PARAMETERS);  // (function, out), likewise
PyObject *py_device(FASTCALL_PARAMETERS);  // (function) -> where a new array would go
PyObject *py_empty(FASTCALL_PARAMETERS);   // (function, shape, dtype, array to take the order of)
PyObject *py_copy(FASTCALL_PARAMETERS);    // (function, to, from), of imported arrays

// (function, a complex DeviceArray on a GPU), in place.
PyObject *py_conjugate(FASTCALL_PARAMETERS);

// (function, floats, a Quantized's parts), of imported arrays on one device. The first fills new
// parts in C order; without a scale it only packs the values.
PyObject *py_quantize(FASTCALL_PARAMETERS);
PyObject *py_dequantize(FASTCALL_PARAMETERS);

// An ndarray in C order to download a DeviceArray into.
PyObject *py_empty_on_host(PyObject *module, PyObject *model);
