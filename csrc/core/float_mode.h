// Other libraries set a thread to flush subnormals, or to round another way, and leave it so. Each
// call works in the default mode, which the pool's threads inherit from the one that starts them.
#pragma once

#include <fenv.h>

typedef femode_t FloatMode;

static inline void float_mode_enter(FloatMode *callers) {
    fegetmode(callers);
    fesetmode(FE_DFL_MODE);
}

static inline void float_mode_leave(const FloatMode *callers) { fesetmode(callers); }
