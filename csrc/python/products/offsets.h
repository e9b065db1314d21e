// The offsets of a grouped product.
#pragma once

#include "python/products/call.h"

// They are imported, and the problem has its a and b. It becomes ragged along that axis.
Status call_describe_offsets(Call *call, RaggedAxis axis);
