#include "exec/in_place.h"

#include <inttypes.h>
#include <stdio.h>

#include "host/limits.h"
#include "select/host_cost.h"

// Whoever made the mapping, the kernel lists it with its file's inode.
static bool is_in_file(const char *address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    uintptr_t start = 0, end = 0, inode = 0;
    while (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %" SCNuPTR "%*[^\n]", &start, &end,
                  &inode) == 3 &&
           end <= (uintptr_t)address)
        continue;
    fclose(maps);
    return start <= (uintptr_t)address && (uintptr_t)address < end && inode != 0;
}

bool should_spare_c(const Problem *p, const Choice *choice, const GpuTraits *gpu, int threads) {
    const double LONGEST_WAIT = 0.05; // in seconds, by a model that may be off several times over
    if (!problem_updates_c(p) || p->d.device != HOST ||
        view_size(&p->d) > host_spare_bytes() / type_size(p->d.type))
        return false;
    const Choice slowest = choice_fallback(choice);
    const double seconds = gpu ? predict_trip_seconds(p, threads, gpu) +
                                     predict_gpu_seconds(p, slowest.kernel, &slowest.partition, gpu)
                               : predict_cpu_seconds(p, choice->kernel, threads);
    return seconds > LONGEST_WAIT && !is_in_file(p->d.data);
}
