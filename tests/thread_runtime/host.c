// What tcgemm takes from the C library and from NumPy, counted and able to fail. The linker sends
// tcgemm's calls here; those made in this folder go straight to the C library.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "faults.h"

static void *counted(void *block) {
    tally(HEAP_BLOCKS, block != NULL);
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void *__wrap_malloc(size_t bytes) { return is_doomed("malloc") ? NULL : counted(malloc(bytes)); }

void *__wrap_calloc(size_t count, size_t size) {
    return is_doomed("calloc") ? NULL : counted(calloc(count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return is_doomed("aligned_alloc") ? NULL : counted(aligned_alloc(alignment, bytes));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    const int error =
        is_doomed("posix_memalign") ? ENOMEM : posix_memalign(block, alignment, bytes);
    tally(HEAP_BLOCKS, error == 0);
    return error;
}

void __wrap_free(void *block) {
    tally(HEAP_BLOCKS, -(block != NULL));
    free(block);
}

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (is_doomed("mmap")) return MAP_FAILED;
    void *mapping = mmap(address, bytes, protection, flags, file, offset);
    tally(MAPPINGS, mapping != MAP_FAILED);
    return mapping;
}

int __wrap_munmap(void *address, size_t bytes) {
    tally(MAPPINGS, -1);
    return munmap(address, bytes);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    return is_doomed("pthread_create") ? EAGAIN
                                       : pthread_create(thread, attributes, start, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

static void *array_reallocate(void *context, void *data, size_t bytes) {
    (void)context;
    if (is_doomed("ndarray")) return NULL;
    return data ? realloc(data, bytes) : counted(malloc(bytes));
}

static void *array_allocate(void *context, size_t bytes) {
    return array_reallocate(context, NULL, bytes);
}

static void *array_allocate_zeros(void *context, size_t count, size_t size) {
    (void)context;
    return is_doomed("ndarray") ? NULL : counted(calloc(count, size));
}

static void array_free(void *context, void *data, size_t bytes) {
    (void)context, (void)bytes;
    __wrap_free(data);
}

// Laid out as NumPy's PyDataMem_Handler.
FOR_TESTS const struct {
    char name[127];
    uint8_t version;
    void *context, *functions[4];
} ARRAY_HANDLER = {"thread runtime",
                   1,
                   NULL,
                   {(void *)array_allocate, (void *)array_allocate_zeros, (void *)array_reallocate,
                    (void *)array_free}};
