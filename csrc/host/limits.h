// How much of the host this process may use.
#pragma once

#include <stdint.h>

enum { MAX_THREADS = 1024 };

// Those of its container, once, before any product. 0 stands for no limit.
void host_set_limits(int cpus, int64_t memory_bytes);

// That the calling thread may run on, or fewer if the container's quota is less.
int host_cpus(void);

// The most that any one cache or optional copy may take.
int64_t host_spare_bytes(void);
