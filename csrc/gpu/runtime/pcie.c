// CUDA does not describe the link, and sysfs has only its speed of the moment, which is low on an
// idle card. NVML, which comes with the driver, knows what the card and its slot both allow.
#include "gpu/runtime/pcie.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

// Each of NVML's functions returns 0 for success.
static bool ask(void *nvml, const char *name, void *card, unsigned *answer) {
    return ((int (*)(void *, unsigned *))dlsym(nvml, name))(card, answer) == 0;
}

int pcie_megabytes(const char *bus_id) {
    enum { LANE_OF_PCIE_1 = 250 }; // each generation doubles it
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY), *card = NULL;
    if (!nvml || ((int (*)(void))dlsym(nvml, "nvmlInit_v2"))() != 0) return FASTEST_LINK_MEGABYTES;
    int (*find)(const char *, void **) =
        (__typeof__(find))dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
    unsigned generation = 0, lanes = 0;
    const bool is_known = find(bus_id, &card) == 0 &&
                          ask(nvml, "nvmlDeviceGetMaxPcieLinkGeneration", card, &generation) &&
                          ask(nvml, "nvmlDeviceGetCurrPcieLinkWidth", card, &lanes) &&
                          generation > 0 && lanes > 0;
    ((int (*)(void))dlsym(nvml, "nvmlShutdown"))();
    return is_known ? (int)(LANE_OF_PCIE_1 * lanes << (generation - 1)) : FASTEST_LINK_MEGABYTES;
}
