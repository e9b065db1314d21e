// The choices for the products that an algorithm adds beside its own.
#pragma once

#include "select/kernel.h"

// The plain int8 kernel with the same tile and cluster, for one slice of K, whose depth is not set.
Choice choose_bytes_beside(const Choice *beside);

// For a product that an algorithm adds beside that of `beside`, with the same slices of K.
Choice choose_simt_beside(const Choice *beside, Type sum, RaggedAxis ragged);
