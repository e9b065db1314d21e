// The few things that host code needs from CUDA. The build links one implementation of `runtime`.
// Streams, events and pools are opaque handles, and every call acts on the thread's current device.
#pragma once

#include <stdint.h>

#include "base/view.h"
#include "gpu/launch.h"

typedef struct {
    char name[256];
    GpuTraits traits;
    int64_t memory_bytes;
    bool reads_pinned_memory; // its kernels do, at the host's addresses
    bool has_memory_pools;
    bool can_run_kernels; // the build has machine code for it, or PTX that the driver can compile
    bool may_be_taken;    // its compute mode admits one process, or none
} GpuDescription;

typedef struct {
    void *handle;
    uint64_t id;    // unlike a handle, never reused; 0 for the legacy default stream
    bool capturing; // work goes into a CUDA graph, and does not run yet
} Stream;

static const Stream LEGACY_STREAM = {0};

typedef struct {
    int cuda_version;      // of the toolkit that built this, as 13000 for 13.0; 0 without CUDA
    int only_architecture; // that it was built for, or 0 for all
    void (*register_kernels)(void);

    // No driver or no GPU is a count of 0. A GPU that cannot be used is STATUS_UNAVAILABLE.
    // Nothing below is called unless the count is positive.
    Status (*count_devices)(int *count);
    Status (*describe_device)(int device, GpuDescription *description);
    // STATUS_UNAVAILABLE if it admits no context now. It leaves none behind.
    Status (*try_device)(int device);
    // HOST stands for no device. To select any other starts a context on it.
    Status (*current_device)(int *device);
    Status (*select_device)(int device);
    Status (*synchronize_device)(void);
    Status (*device_of_address)(const void *address, int *device); // HOST if no GPU's
    Status (*free_memory)(int64_t *bytes);

    Status (*create_pool)(int device, void **pool);
    Status (*allocate)(void *pool, int64_t bytes, void *stream, void **address);
    Status (*release)(void *address, void *stream);
    Status (*trim_pool)(void *pool);
    Status (*pool_bytes)(void *pool, int64_t *bytes);

    Status (*create_stream)(void **stream); // that does not wait for the legacy stream
    void (*destroy_stream)(void *stream);
    Status (*inspect_stream)(void *handle, Stream *stream);
    Status (*synchronize_stream)(void *stream);
    // Using the legacy stream would spoil a graph that a blocking stream is capturing.
    bool (*legacy_stream_is_usable)(void);
    // Trades the thread's mode for `*mode`. Mode 0 lets it allocate, free and query events while
    // some stream captures a graph.
    void (*exchange_capture_mode)(int *mode);

    Status (*create_event)(void **event);
    void (*destroy_event)(void *event);
    Status (*record_event)(void *event, void *stream);
    Status (*stream_wait)(void *stream, void *event);
    Status (*query_event)(void *event, bool *is_pending);

    Status (*pin)(void *address, int64_t bytes);
    void (*unpin)(void *address);
    Status (*upload)(void *to, const void *from, int64_t bytes, void *stream);
    Status (*download)(void *to, const void *from, int64_t bytes, void *stream);

    Status (*clear)(void *address, int64_t bytes, void *stream);
    Status (*launch_copy)(const DeviceCopy *copy, void *stream);
    Status (*launch_permute)(const Permutation *permutation, void *stream);
    Status (*launch_scale_rows)(const RowScaling *scaling, void *stream);
    Status (*launch_quantize)(const Quantization *quantization, void *stream);
    Status (*launch_dequantize)(const Quantization *quantization, void *stream);
    Status (*launch_split)(const Split *split, void *stream);
    Status (*launch_measure)(const LinePass *pass, void *stream);
    Status (*launch_reduce)(const LinePass *pass, void *stream);
    Status (*launch_prove)(const ProductPass *pass, void *stream);
    Status (*launch_join)(const ProductPass *pass, void *stream);
    Status (*launch_finish)(const Finish *finish, void *stream);
    Status (*launch_gate_gradients)(const GateGradients *gradients, void *stream);
    Status (*launch_mirror)(const Mirror *mirror, void *stream);
    Status (*launch_centre)(const SearchPass *pass, void *stream);
    Status (*launch_sketch)(const SearchPass *pass, void *stream);
    Status (*launch_select)(const SearchPass *pass, void *stream);
} Runtime;

extern const Runtime runtime;
