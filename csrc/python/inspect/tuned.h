// The tuned configurations of this process. The GIL guards them.
#pragma once

#include "problem/problem.h"
#include "python/bridge.h"
#include "select/kernel.h"

// For a normalized problem on a GPU. A `candidate` that is not NULL stands in for the tuned one.
// The choice has no kernel if there is neither.
Status choose_tuned(Choice *choice, const Problem *problem, const Options *options, int device,
                    PyObject *candidate);

// (device, product, layout, the untuned candidate, [candidate, ...]), as the tuning file has them.
PyObject *survey_candidates(const Problem *problem, const Options *options, int device,
                            const Choice *untuned);

// Replaces them all by [(device, product, layout, candidate), ...], and returns the indices of
// those that it refused.
PyObject *py_set_tuned(PyObject *module, PyObject *entries);
