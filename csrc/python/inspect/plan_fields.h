#pragma once

#include "plan/chunking/chunking.h"
#include "python/bridge.h"

// The fields of tcgemm's Plan, as a dict.
PyObject *plan_fields(const Chunking *chunking);
