// Host memory for results that come from a GPU. It is ordinary private memory, which is reused once
// it is freed. A block that is downloaded into a second time gets pinned, so that the link can
// write to it directly; the first time, pinning would cost more than the copy that it saves.
#pragma once

#include "gpu/device.h"

// Whether a result of this size gains by living here.
bool results_suit(int64_t bytes);

// As malloc and free. They make no CUDA call, so they also work in a forked child and at exit.
// A block is pooled only if a download is to follow, as that is when the pool is trimmed.
char *results_allocate(int64_t bytes, bool is_for_download);
void results_free(char *data);
int64_t results_capacity(const char *data);

typedef struct ResultBlock ResultBlock;

// The block that `address` lies in, or NULL. It stays pinned or not until it is let go.
// This and results_empty_cache call CUDA, and belong inside a scope.
ResultBlock *results_hold(const char *address, bool *is_pinned);
void results_let_go(ResultBlock *block);
bool results_block_contains(const ResultBlock *block, const char *address);

// Frees the idle blocks, and unpins the others.
void results_empty_cache(void);

int64_t results_pinned_bytes(void);

// The cap is on what is pinned or idle. Past it, the oldest blocks are unpinned, and freed if idle.
int64_t results_exchange_cap(int64_t bytes);
