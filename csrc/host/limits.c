#include "host/limits.h"

#include <sched.h>
#include <unistd.h>

#include "base/integers.h"

static int most_cpus = MAX_THREADS;
static int64_t spare_bytes;

void host_set_limits(int cpus, int64_t memory_bytes) {
    const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    most_cpus = cpus > 0 ? (int)min(cpus, MAX_THREADS) : MAX_THREADS;
    spare_bytes =
        min(min(memory_bytes > 0 ? memory_bytes : installed, installed) / 8, INT64_C(4) << 30);
}

int host_cpus(void) {
    cpu_set_t allowed;
    // The call fails only where the machine has more CPUs than the set has bits.
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return most_cpus;
    return (int)min(CPU_COUNT(&allowed), most_cpus);
}

int64_t host_spare_bytes(void) { return spare_bytes; }
