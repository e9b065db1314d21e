// Other libraries set a thread to flush subnormals, or to round another way, and leave it so. Each
// call works in the default mode, which the pool's threads inherit from the one that starts them.
#pragma once

#include <fenv.h>
#include <stdbool.h>

typedef struct {
    femode_t mode;
    bool was_left;
} FloatMode;

void float_mode_enter(FloatMode *callers);

static inline void float_mode_leave(const FloatMode *callers) {
    if (callers->was_left) fesetmode(&callers->mode);
}
