#include "gpu/results.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/integers.h"

enum { SMALLEST_BLOCK = 32 << 10, HUGE_PAGE = 2 << 20, MOST_LISTED = 256 };

// The page before a block's data holds this struct's address. The struct itself lies elsewhere: a
// write near the data after a fork could move it from under a download.
struct ResultBlock {
    char *data;
    int64_t capacity;
    bool is_listed, is_idle, was_downloaded_into, is_pinned;
    bool is_stale; // a fork may have left the GPU writing to pages that are no longer ours
    int holders;
    ResultBlock *older;
};

// Only listed blocks are pinned or idle.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ResultBlock *newest;
static int64_t listed_bytes, listed_count;
static atomic_int_fast64_t pinned_bytes, cap;
static int64_t page_bytes;

static void before_fork(void) { pthread_mutex_lock(&lock); }

static void after_fork(void) {
    for (ResultBlock *block = newest; block; block = block->older)
        block->is_stale = block->is_pinned;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void set_up(void) {
    page_bytes = sysconf(_SC_PAGESIZE);
    cap = smaller(sysconf(_SC_PHYS_PAGES) * page_bytes / 8, INT64_C(4) << 30);
    pthread_atfork(before_fork, after_fork, after_fork);
}

int64_t results_exchange_cap(int64_t bytes) { return atomic_exchange(&cap, bytes); }
int64_t results_pinned_bytes(void) { return pinned_bytes; }

// A loop's next result is made before its last is freed, so two must fit.
bool results_suit(int64_t bytes) { return bytes >= SMALLEST_BLOCK && bytes <= cap / 2; }

static ResultBlock **header_of(const char *data) { return (ResultBlock **)(data - page_bytes); }

int64_t results_capacity(const char *data) { return (*header_of(data))->capacity; }

static void make_newest(ResultBlock *block) {
    block->is_listed = true;
    block->older = newest;
    newest = block;
    listed_bytes += block->capacity;
    listed_count++;
}

static ResultBlock *unlist(ResultBlock **link) {
    ResultBlock *block = *link;
    *link = block->older;
    block->is_listed = false;
    listed_bytes -= block->capacity;
    listed_count--;
    return block;
}

static char *reuse(int64_t capacity) {
    pthread_mutex_lock(&lock);
    ResultBlock **link = &newest;
    for (; *link; link = &(*link)->older) {
        const int64_t excess = (*link)->capacity - capacity;
        if ((*link)->is_idle && excess >= 0 && excess <= capacity / 4) break;
    }
    ResultBlock *block = *link ? unlist(link) : NULL;
    if (block) {
        block->is_idle = false;
        make_newest(block);
    }
    pthread_mutex_unlock(&lock);
    return block ? block->data : NULL;
}

char *results_allocate(int64_t bytes, bool is_for_download) {
    const int64_t capacity = round_up(larger(bytes, 1), page_bytes);
    char *data = reuse(capacity);
    if (data) return data;
    ResultBlock *block = malloc(sizeof *block);
    void *memory = NULL;
    const bool is_huge = capacity >= HUGE_PAGE;
    if (!block ||
        posix_memalign(&memory, is_huge ? HUGE_PAGE : page_bytes, page_bytes + capacity)) {
        free(block);
        return NULL;
    }
    if (is_huge) madvise(memory, page_bytes + capacity, MADV_HUGEPAGE);
    *block = (ResultBlock){.data = (char *)memory + page_bytes, .capacity = capacity};
    *header_of(block->data) = block;
    pthread_mutex_lock(&lock);
    if (is_for_download && results_suit(bytes)) make_newest(block);
    pthread_mutex_unlock(&lock);
    return block->data;
}

static void destroy(ResultBlock *block) {
    free((void *)header_of(block->data));
    free(block);
}

void results_free(char *data) {
    ResultBlock *block = *header_of(data);
    pthread_mutex_lock(&lock);
    const bool is_kept = block->is_idle = block->is_listed;
    pthread_mutex_unlock(&lock);
    if (!is_kept) destroy(block);
}

static void unpin(ResultBlock *block) {
    if (!block->is_pinned) return;
    runtime.unpin(block->data);
    block->is_pinned = block->is_stale = false;
    pinned_bytes -= block->capacity;
}

static void trim_to(int64_t most_bytes) {
    while (listed_bytes > most_bytes || listed_count > MOST_LISTED) {
        ResultBlock **oldest = NULL;
        for (ResultBlock **link = &newest; *link; link = &(*link)->older) {
            if ((*link)->holders == 0) oldest = link;
        }
        if (!oldest) return;
        ResultBlock *block = unlist(oldest);
        unpin(block);
        if (block->is_idle) destroy(block);
    }
}

void results_empty_cache(void) {
    pthread_mutex_lock(&lock);
    trim_to(0);
    pthread_mutex_unlock(&lock);
}

bool results_block_contains(const ResultBlock *block, const char *address) {
    return (uintptr_t)address - (uintptr_t)block->data < (uintptr_t)block->capacity;
}

// If pinning fails, the download takes the other way.
static void prepare(ResultBlock *block) {
    if (block->is_stale) unpin(block);
    if (block->was_downloaded_into && !block->is_pinned && pinned_bytes + block->capacity <= cap &&
        runtime.pin(block->data, block->capacity) == STATUS_OK) {
        block->is_pinned = true;
        pinned_bytes += block->capacity;
    }
    block->was_downloaded_into = true;
}

ResultBlock *results_hold(const char *address, bool *is_pinned) {
    pthread_mutex_lock(&lock);
    ResultBlock **link = &newest;
    while (*link && !results_block_contains(*link, address)) link = &(*link)->older;
    ResultBlock *block = *link ? unlist(link) : NULL;
    if (block) {
        make_newest(block);
        block->holders++;
        trim_to(cap);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): trimming spares a block that is held
        if (block->holders == 1) prepare(block);
    }
    *is_pinned = block && block->is_pinned && !block->is_stale;
    pthread_mutex_unlock(&lock);
    return block;
}

void results_let_go(ResultBlock *block) {
    pthread_mutex_lock(&lock);
    block->holders--;
    pthread_mutex_unlock(&lock);
}
