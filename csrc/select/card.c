#include "select/card.h"

static bool is_compute_card(const GpuTraits *gpu) { return gpu->float64_slowdown <= 2; }

double ordinary_rate(const GpuTraits *gpu, Type sum) {
    const double lanes = gpu->architecture <= 80 ? 64 : 128;
    if (sum != TYPE_F64) return lanes;
    // A card with float64 units in number also has tensor cores for it, at twice their rate.
    return is_compute_card(gpu) ? lanes : lanes / gpu->float64_slowdown;
}

double byte_rate(const GpuTraits *gpu) {
    if (gpu->architecture == 90) return 4096;
    if (gpu->architecture == 103) return 128; // Blackwell Ultra gave up most of its int8
    return is_compute_card(gpu) ? 2048 : 1024;
}

double bytes_per_cycle(const GpuTraits *gpu) {
    return 2.0 * gpu->memory_megahertz * gpu->memory_bus_bits / 8 / gpu->megahertz;
}
