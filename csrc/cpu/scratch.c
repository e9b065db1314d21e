#include "cpu/scratch.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/integers.h"
#include "host/limits.h"

enum { HUGE_PAGE = 2 << 20, MOST_KEPT_BYTES = 256 << 20 };

typedef struct {
    int64_t capacity;
    _Alignas(64) char bytes[];
} Allocation;

static Allocation *_Atomic kept;

char *scratch_take(int64_t bytes) {
    Allocation *allocation = atomic_exchange(&kept, NULL);
    if (allocation && allocation->capacity >= bytes) return allocation->bytes;
    free(allocation);
    // In huge pages, a packed block falls evenly on the level 2 cache's sets.
    const int64_t size = round_up(bytes + (int64_t)sizeof(Allocation), HUGE_PAGE);
    allocation = aligned_alloc(HUGE_PAGE, size);
    if (!allocation) return NULL;
    madvise(allocation, size, MADV_HUGEPAGE);
    allocation->capacity = size - (int64_t)sizeof(Allocation);
    return allocation->bytes;
}

void scratch_give_back(char *scratch) {
    Allocation *allocation = (Allocation *)(scratch - sizeof(Allocation));
    free(allocation->capacity > min(MOST_KEPT_BYTES, host_spare_bytes())
             ? allocation
             : atomic_exchange(&kept, allocation));
}
