#include "host/result_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/integers.h"
#include "host/limits.h"

enum { SMALLEST_BLOCK = 32 << 10, PAGE = 4096, HUGE_PAGE = 2 << 20, MOST_IDLE = 256 };

// It fills the page before its data.
typedef struct Block {
    int64_t capacity;
    struct Block *older;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *newest_idle;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(take_lock, give_lock, give_lock);
}

// A loop's next result is made before its last is freed, so two must fit.
bool results_suit(int64_t bytes) {
    return bytes >= SMALLEST_BLOCK && bytes <= host_spare_bytes() / 2;
}

int64_t results_capacity(const char *data) { return ((const Block *)(data - PAGE))->capacity; }

static Block *take_idle(int64_t capacity) {
    take_lock();
    Block **link = &newest_idle;
    for (; *link; link = &(*link)->older) {
        const int64_t excess = (*link)->capacity - capacity;
        if (excess >= 0 && excess <= capacity / 4) break;
    }
    Block *block = *link;
    if (block) *link = block->older;
    give_lock();
    return block;
}

char *results_allocate(int64_t bytes) {
    const int64_t capacity = round_up(max(bytes, 1), PAGE);
    void *block = take_idle(capacity);
    if (block) return (char *)block + PAGE;
    const bool is_huge = capacity >= HUGE_PAGE;
    if (posix_memalign(&block, is_huge ? HUGE_PAGE : PAGE, PAGE + capacity) != 0) return NULL;
    if (is_huge) madvise(block, PAGE + capacity, MADV_HUGEPAGE);
    *(Block *)block = (Block){capacity, NULL};
    return (char *)block + PAGE;
}

// The oldest go first.
static void trim_to(int64_t bytes) {
    take_lock();
    Block **link = &newest_idle;
    for (int count = 0; *link && count < MOST_IDLE && (*link)->capacity <= bytes; count++) {
        bytes -= (*link)->capacity;
        link = &(*link)->older;
    }
    Block *block = *link;
    *link = NULL;
    give_lock();
    for (Block *older = NULL; block; block = older) {
        older = block->older;
        free(block);
    }
}

void results_free(char *data) {
    Block *block = (Block *)(data - PAGE);
    if (!results_suit(block->capacity)) {
        free(block);
        return;
    }
    take_lock();
    block->older = newest_idle;
    newest_idle = block;
    give_lock();
    trim_to(host_spare_bytes());
}

void results_empty_cache(void) { trim_to(0); }
