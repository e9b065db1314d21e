// The host's last step of a complex product.
#pragma once

#include "exec/runner.h"

Status combine_on_host(const Combination *combination, const View *to, const View *products,
                       Run *run);
