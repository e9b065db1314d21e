#include "problem/options.h"

const char *const BACKEND_NAMES[BACKEND_COUNT] = {
    [BACKEND_WGMMA] = "wgmma", [BACKEND_WMMA] = "wmma",         [BACKEND_SIMT] = "simt",
    [BACKEND_CPU] = "cpu",     [BACKEND_EMULATED] = "emulated",
};
