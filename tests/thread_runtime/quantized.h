// Plain loops in place of the kernels that quantize and dequantize.
#pragma once

#include "gpu/launch.h"

Status launch_quantize(const Quantization *job, void *stream);
Status launch_dequantize(const Quantization *job, void *stream);

// Of a's row or b's column `line`, which is quantized.
float dequantized_at(const Launch *launch, Role operand, int64_t matrix, int64_t line, int64_t k);
