// The steps for operands that are quantized in groups. Each replaces the operand with its copy.
#pragma once

#include "plan/plan.h"

// Leaves x in the weight's type, with ROLE_X_GROUP_SCALE.
void plan_quantize_x(Plan *plan, Problem *problem);

// Leaves a problem with no groups, whose operands are those of its arithmetic.
void plan_dequantize_operands(Plan *plan, Problem *problem);
