// How every layer reports failure: a code, and a message that waits in the calling thread.
#pragma once

typedef enum {
    STATUS_OK,
    STATUS_TYPE_ERROR,
    STATUS_VALUE_ERROR,
    STATUS_OUT_OF_MEMORY,
    STATUS_UNAVAILABLE,
    STATUS_DEVICE_ERROR,
    STATUS_RAISED, // the embedding language already holds the error, so there is no message
} Status;

void status_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *status_message(void);

// For use as `return fail(status, format, ...)`. A macro, so that analyzers see what it returns.
#define fail(status, ...) (status_set_message(__VA_ARGS__), (status))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const Status tried = (call);                                                               \
        if (tried != STATUS_OK) return tried;                                                      \
    } while (0)
