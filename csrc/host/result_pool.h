// Host memory for results that come from a GPU. A freed block is used again, which saves the
// operating system from clearing new pages for each result in a loop.
//
// It is never pinned: other libraries copy from pinned memory after their call has returned.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Whether a result of this size gains by living here.
bool results_suit(int64_t bytes);

// As malloc and free.
char *results_allocate(int64_t bytes);
void results_free(char *data);
int64_t results_capacity(const char *data);

void results_empty_cache(void);
