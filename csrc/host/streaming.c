#include "host/streaming.h"

#include <string.h>

#include "base/integers.h"

enum { LINE = 64 };

void prefetch_bytes(const char *from, int64_t bytes, int64_t distance) {
    for (int64_t at = 0; at < bytes; at += LINE) __builtin_prefetch(from + at + distance, 0, 2);
}

// ThreadSanitizer does not see streaming stores.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <immintrin.h>

__attribute__((target("avx"))) static void stream_lines(char *to, const char *from, int64_t bytes,
                                                        int64_t distance) {
    for (int64_t at = 0; at < bytes; at += LINE) {
        __builtin_prefetch(from + at + distance, 0, 2);
        const __m256i *line = (const __m256i *)(from + at);
        _mm256_stream_si256((__m256i *)(to + at), _mm256_loadu_si256(line));
        _mm256_stream_si256((__m256i *)(to + at) + 1, _mm256_loadu_si256(line + 1));
    }
}

void stream_bytes(char *to, const char *from, int64_t bytes, int64_t distance) {
    const int64_t head = min(-(intptr_t)to & (LINE - 1), bytes);
    const int64_t body = __builtin_cpu_supports("avx") ? (bytes - head) / LINE * LINE : 0;
    memcpy(to, from, head);
    if (body > 0) stream_lines(to + head, from + head, body, distance);
    memcpy(to + head + body, from + head + body, bytes - head - body);
}

// A processor that lacks the instruction takes it for a no-op.
__attribute__((target("cldemote"))) void demote_bytes(const char *from, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += LINE) _cldemote((void *)(from + at));
}

void stream_fence(void) { _mm_sfence(); }

#else

void stream_bytes(char *to, const char *from, int64_t bytes, int64_t distance) {
    (void)distance;
    memcpy(to, from, bytes);
}

void demote_bytes(const char *from, int64_t bytes) {
    (void)from;
    (void)bytes;
}

void stream_fence(void) {}

#endif
