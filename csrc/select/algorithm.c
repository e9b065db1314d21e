#include "select/algorithm.h"

static const Algorithm *const *registered;

void algorithms_register_reductions(const Algorithm *const reductions[]) {
    registered = reductions;
}

const Algorithm *algorithm_for(const Kernel *kernel, const Workload *work) {
    for (const Algorithm *const *row = registered; *row; row++) {
        if ((*row)->supports(kernel, work)) return *row;
    }
    return kernel->algorithm->supports(kernel, work) ? kernel->algorithm : NULL;
}
