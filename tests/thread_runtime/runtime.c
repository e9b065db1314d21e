// gpu/runtime/runtime.h with no GPU. Device memory is the heap, where AddressSanitizer watches it.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "algorithms.h"
#include "copies.h"
#include "faults.h"
#include "finish.h"
#include "kernels.h"
#include "layers.h"
#include "nearest.h"
#include "quantized.h"
#include "residues.h"
#include "streams.h"

enum { MEMORY_BYTES = 1 << 30 };

typedef struct Range {
    char *start;
    int64_t bytes;
    int device;
    struct Range *next;
} Range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Range *allocations, *pinned;
static _Thread_local int selected_device = HOST;
static atomic_int contexts; // a bit for each device
static atomic_bool is_taken;

static int device_count = 1;
static GpuDescription model = {"thread runtime",
                               {80, 4, 64 << 10, 1500, 2, false, 64000, 1500, 384},
                               MEMORY_BYTES,
                               .reads_pinned_memory = true,
                               .has_memory_pools = true,
                               .can_run_kernels = true};

// Before the first use.
FOR_TESTS void describe_gpus(int count, const char *name, GpuTraits traits, bool has_memory_pools,
                             bool can_run_kernels, bool may_be_taken) {
    device_count = count;
    snprintf(model.name, sizeof model.name, "%s", name);
    model.traits = traits;
    model.has_memory_pools = has_memory_pools;
    model.can_run_kernels = can_run_kernels;
    model.may_be_taken = may_be_taken;
}

// As another process would, in exclusive mode.
FOR_TESTS void take_gpus(bool takes) { is_taken = takes; }

FOR_TESTS int started_contexts(void) { return contexts; }

// As in CUDA's runtime, a thread with no device gets the first.
void use_context(void) {
    if (selected_device == HOST) atomic_fetch_or_explicit(&contexts, 1, memory_order_relaxed);
}

static Status add_range(Range **list, void *start, int64_t bytes) {
    Range *range = malloc(sizeof *range);
    if (!range) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    pthread_mutex_lock(&lock);
    *range = (Range){start, bytes, selected_device, *list};
    *list = range;
    pthread_mutex_unlock(&lock);
    return STATUS_OK;
}

// The range that holds all of the bytes, or NULL.
static Range *find_range(Range **list, const char *start, int64_t bytes, bool removes) {
    pthread_mutex_lock(&lock);
    while (*list &&
           !(start >= (*list)->start && start + bytes <= (*list)->start + (*list)->bytes)) {
        list = &(*list)->next;
    }
    Range *range = *list;
    if (range && removes) *list = range->next;
    pthread_mutex_unlock(&lock);
    return range;
}

static Status count_devices(int *count) {
    TRY(attempt(__func__));
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = !visible || *visible ? device_count : 0;
    return STATUS_OK;
}

static Status describe_device(int device, GpuDescription *description) {
    TRY(attempt(__func__));
    (void)device;
    *description = model;
    return STATUS_OK;
}

static Status try_device(int device) {
    (void)device;
    return is_taken ? fail(STATUS_UNAVAILABLE, "the GPU is busy") : STATUS_OK;
}

static Status current_device(int *device) {
    TRY(attempt(__func__));
    *device = selected_device;
    return STATUS_OK;
}

// A test may leave a thread on a device that is not counted.
FOR_TESTS Status select_device(int device) {
    TRY(attempt(__func__));
    if (device != HOST) TRY(try_device(device));
    if (device != HOST) atomic_fetch_or_explicit(&contexts, 1 << device, memory_order_relaxed);
    selected_device = device;
    return STATUS_OK;
}

static Status device_of_address(const void *address, int *device) {
    TRY(attempt(__func__));
    const Range *range = find_range(&allocations, address, 1, false);
    *device = range ? range->device : HOST;
    return STATUS_OK;
}

static Status free_memory(int64_t *bytes) {
    TRY(attempt(__func__));
    *bytes = MEMORY_BYTES - held(DEVICE_BYTES);
    return STATUS_OK;
}

static Status create_pool(int device, void **pool) {
    TRY(attempt(__func__));
    (void)device;
    *pool = (void *)&allocations;
    return STATUS_OK;
}

static Status allocate(void *pool, int64_t bytes, void *stream, void **address) {
    TRY(attempt(__func__));
    enum { FILLED_BYTES = 16 << 20 };
    (void)stream;
    if (bytes > MEMORY_BYTES - held(DEVICE_BYTES) || posix_memalign(address, 256, bytes) != 0) {
        return fail(STATUS_OUT_OF_MEMORY, "out of device memory");
    }
    // NaN in every float type, so that reading what nothing wrote shows.
    memset(*address, 0xFF, bytes < FILLED_BYTES ? bytes : FILLED_BYTES);
    tally(DEVICE_BYTES, bytes);
    return add_range((Range **)pool, *address, bytes);
}

static void free_range(const void *argument) {
    const Range *range = argument;
    free(range->start);
    tally(DEVICE_BYTES, -range->bytes);
}

static Status release(void *address, void *stream) {
    TRY(attempt(__func__));
    Range *range = find_range(&allocations, address, 1, true);
    const Status status = enqueue(stream, free_range, range, sizeof *range);
    free(range);
    return status;
}

static Status trim_pool(void *pool) {
    TRY(attempt(__func__));
    (void)pool;
    return STATUS_OK;
}

static Status pool_bytes(void *pool, int64_t *bytes) {
    TRY(attempt(__func__));
    (void)pool;
    *bytes = held(DEVICE_BYTES);
    return STATUS_OK;
}

static bool legacy_stream_is_usable(void) { return true; }

static void exchange_capture_mode(int *mode) {
    use_context();
    *mode = 0;
}

static Status pin(void *address, int64_t bytes) {
    TRY(attempt(__func__));
    if (find_range(&pinned, address, 1, false)) return fail(STATUS_DEVICE_ERROR, "pinned twice");
    tally(PINS, 1);
    return add_range(&pinned, address, bytes);
}

static void unpin(void *address) {
    tally(PINS, -1);
    free(find_range(&pinned, address, 1, true));
}

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
    const Range *pinned;
} Move;

static void move(const void *argument) {
    const Move *job = argument;
    memcpy(job->to, job->from, job->bytes);
    // A use after free, if the memory was unpinned too early.
    (void)*(const volatile int64_t *)&job->pinned->bytes;
}

static Status enqueue_move(Move job, const char *on_host, const char *on_device, void *stream) {
    job.pinned = find_range(&pinned, on_host, job.bytes, false);
    if (!job.pinned || !find_range(&allocations, on_device, job.bytes, false)) {
        return fail(STATUS_DEVICE_ERROR, "a transfer is not between pinned and device memory");
    }
    return enqueue(stream, move, &job, sizeof job);
}

static Status upload(void *to, const void *from, int64_t bytes, void *stream) {
    TRY(attempt(__func__));
    return enqueue_move((Move){to, from, bytes, NULL}, from, to, stream);
}

static Status download(void *to, const void *from, int64_t bytes, void *stream) {
    TRY(attempt(__func__));
    return enqueue_move((Move){to, from, bytes, NULL}, to, from, stream);
}

const Runtime runtime = {
    .register_kernels = register_kernels,
    .count_devices = count_devices,
    .describe_device = describe_device,
    .try_device = try_device,
    .current_device = current_device,
    .select_device = select_device,
    .synchronize_device = synchronize_device,
    .device_of_address = device_of_address,
    .free_memory = free_memory,
    .create_pool = create_pool,
    .allocate = allocate,
    .release = release,
    .trim_pool = trim_pool,
    .pool_bytes = pool_bytes,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .inspect_stream = inspect_stream,
    .synchronize_stream = synchronize_stream,
    .legacy_stream_is_usable = legacy_stream_is_usable,
    .exchange_capture_mode = exchange_capture_mode,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .stream_wait = stream_wait,
    .query_event = query_event,
    .pin = pin,
    .unpin = unpin,
    .upload = upload,
    .download = download,
    .clear = clear,
    .launch_copy = launch_copy,
    .launch_permute = launch_permute,
    .launch_scale_rows = launch_scale_rows,
    .launch_quantize = launch_quantize,
    .launch_dequantize = launch_dequantize,
    .launch_measure = launch_measure,
    .launch_reduce = launch_reduce,
    .launch_prove = launch_prove,
    .launch_join = launch_join,
    .launch_finish = launch_finish,
    .launch_gate_gradients = launch_gate_gradients,
    .launch_split = launch_split,
    .launch_mirror = launch_mirror,
    .launch_centre = launch_centre,
    .launch_sketch = launch_sketch,
    .launch_select = launch_select,
};
