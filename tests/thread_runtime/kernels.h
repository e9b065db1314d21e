// The table of kernels that stands in for a GPU's.
#pragma once

void register_kernels(void);
