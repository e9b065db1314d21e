#pragma once

#include "problem/epilogue.h"
#include "python/arguments.h"

// `value` is a name, None or NULL.
Status parse_activation(PyObject *value, Activation *activation);
