// A weight on the GPU that its kernel cannot read as it lies is packed once. The copy stays with
// the weight's memory, until that is written to or shared with another library.
#pragma once

#include "python/products/call.h"

// Puts that copy in place of the call's b, if it needs one and may have one.
Status use_packed_weights(Call *call, const Choice *choice, int device);
