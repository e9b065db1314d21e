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
} Piece;

static Piece *_Atomic kept;

char *scratch_take(int64_t bytes) {
    Piece *piece = atomic_exchange(&kept, NULL);
    if (piece && piece->capacity >= bytes) return piece->bytes;
    free(piece);
    // In huge pages, a packed block falls evenly on the level 2 cache's sets.
    const int64_t size = round_up(bytes + (int64_t)sizeof(Piece), HUGE_PAGE);
    piece = aligned_alloc(HUGE_PAGE, size);
    if (!piece) return NULL;
    madvise(piece, size, MADV_HUGEPAGE);
    piece->capacity = size - (int64_t)sizeof(Piece);
    return piece->bytes;
}

void scratch_give_back(char *scratch) {
    Piece *piece = (Piece *)(scratch - sizeof(Piece));
    free(piece->capacity > min(MOST_KEPT_BYTES, host_spare_bytes())
             ? piece
             : atomic_exchange(&kept, piece));
}
