// The host's last step of a complex product.
#pragma once

#include "host/run.h"
#include "plan/step.h"

Status combine_on_host(const Combination *combination, Run *run);
