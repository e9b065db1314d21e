// The tuned choices of this process. The GIL guards them.
#pragma once

#include "python/products/call.h"

// For a normalized problem on a GPU. The choice has no kernel if the product was never tuned.
Status choose_winner(Choice *choice, const Call *call, int device);

// (device, product, layout, the untuned candidate, [candidate, ...]), as tcgemm/_store.py has them.
PyObject *survey_candidates(const Call *call, int device, const Choice *untuned);

// Replaces all winners by [(device, product, layout, candidate), ...], and returns the indices of
// those that it refused.
PyObject *py_set_winners(PyObject *module, PyObject *entries);
