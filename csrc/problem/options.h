// What the caller asked for, beside the operands.
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "base/types.h"

// In order of preference.
typedef enum {
    BACKEND_WGMMA,
    BACKEND_WMMA,
    BACKEND_SIMT,
    BACKEND_CPU,
    BACKEND_EMULATED,
    BACKEND_COUNT,
} Backend;

extern const char *const BACKEND_NAMES[BACKEND_COUNT];

typedef unsigned BackendSet;
#define BACKEND_BIT(backend) (1U << (backend))

enum {
    TENSOR_CORE_BACKENDS = BACKEND_BIT(BACKEND_WGMMA) | BACKEND_BIT(BACKEND_WMMA),
    GPU_BACKENDS = TENSOR_CORE_BACKENDS | BACKEND_BIT(BACKEND_SIMT),
    ANY_BACKEND = GPU_BACKENDS | BACKEND_BIT(BACKEND_CPU), // emulation must be asked for
};

// This precision rounds operands to float32, and lets a kernel keep only two float16 components of
// that.
#define PRECISION_FP16X3 TYPE_F32

enum { DEFAULT_DEVICE = -2 }; // beside HOST and a GPU's index

enum { MAX_PEER_STREAMS = 13 }; // one for each array, and PyTorch's and CuPy's

typedef struct {
    const char *backend_name; // as the caller spelled it
    BackendSet backends;
    const struct Kernel *kernel;       // the one kernel allowed, or NULL
    const struct Partition *partition; // the one partition allowed, or NULL
    Type precision;                    // what operands are rounded to, or TYPE_NONE
    bool sums_in_fp16, is_reproducible;
    int device;
    void *stream; // NULL is the legacy default stream
    bool names_stream;
    // The current streams of the arrays' libraries, but for `stream`. They all come before the
    // call, and unless it names its stream, their later work comes after it.
    int peer_count;
    void *peers[MAX_PEER_STREAMS];
    int threads;          // 0 leaves it to the environment
    int64_t memory_limit; // in bytes; 0 for none
    void *progress;       // the embedding language's own value; NULL for the default
} Options;

static inline int options_device(const Options *options) {
    return options->device == DEFAULT_DEVICE ? 0 : options->device;
}
