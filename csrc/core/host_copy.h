#pragma once

#include "core/view.h"

// Copies between host views of one shape that do not overlap, converting on the way.
// Returns whether a finite value became infinite or NaN.
bool host_copy(const View *to, const View *from, int threads);
