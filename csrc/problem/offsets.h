// The offsets of a grouped product, where they lie in host memory.
#pragma once

#include "base/view.h"

int64_t offset_at(const View *offsets, int64_t expert);

// They must not decrease, nor pass `rows`.
Status check_offsets(const View *offsets, int64_t rows);
