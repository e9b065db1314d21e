// One-pass loops for the conversions that products do all the time.
#pragma once

#include <stdint.h>

#include "base/types.h"

// Both arrays are dense, aligned to their elements and in this machine's byte order. Returns
// whether a finite value became infinite.
typedef bool FastConversion(void *restrict to, const void *restrict from, int64_t count);

// NULL if this pair of types has none on this CPU.
FastConversion *fast_conversion(Type to, Type from);
