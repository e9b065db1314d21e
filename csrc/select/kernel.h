// The kernel table. Back ends register their rows; the planner, tests and benchmarks walk them.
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

// Which axis of an operand is contiguous: K, or the other one (M for A, N for B).
typedef enum { K_MAJOR = 1, MN_MAJOR = 2 } Major;

// GPU kernels read 16 bytes at a time, so an operand's address and pitches are multiples of this.
enum { GPU_ALIGNMENT = 16 };
enum { GPU_CACHE_LINE = 128 };

// The blocks of a wgmma kernel that work together; at most one of these is above 1. A pair along M
// or N loads its common operand once. Blocks along K each sum a piece, and add them up themselves.
typedef struct {
    int m, n, k;
} Cluster;

// How a product is shared out among blocks, beyond their tile.
typedef struct {
    Cluster cluster;
    // Pieces of K, whose sums go to the workspace for the finish step to add in order.
    int64_t slices;
} Partition;

// To keep the GPU busy. A sum that is too long for its kernel may take more.
enum { MAX_VOLUNTARY_SLICES = 256 };

// The CPU has another method, and order of summation, for up to this many rows or columns.
enum { MOST_THIN_ROWS = 8 };

// How a kernel makes a wide type's product out of narrow ones: see schemes/schemes.h.
typedef enum { SCHEME_NONE, SCHEME_SPLIT, SCHEME_DIGITS } Scheme;

// How many of these a float32 is split into.
#define FLOAT_COMPONENTS(type) ((type) == TYPE_BF16 ? 3 : 2)

// How many pairs of digits count towards such a sum, over its whole range.
#define DIGIT_PAIRS(sum) ((sum) == TYPE_I32 ? 10 : 36)

// What planning needs to know about a GPU.
typedef struct {
    int architecture; // compute capability: 75 for 7.5
    int multiprocessors;
    int shared_bytes; // the most shared memory that one block may have
    int megahertz;
    int float64_slowdown;   // beside float32
    int lacks_tensor_cores; // though it has their instructions, as a GTX 16 does
    int link_megabytes;     // a second, in each direction, by its specification
} GpuTraits;

struct Launch;
struct Problem;
struct Run;

struct MicroTile;
struct ThinStep;

typedef struct Kernel {
    const char *name;
    Backend backend;
    TypeSet operand_types;
    Type packed_type; // what operands are widened to or split into for it, or TYPE_NONE
    Type sum_type;
    int tile_m, tile_n, tile_k;
    float rate; // multiply-adds a cycle on one busy multiprocessor or core, for the cost model
    struct {
        int min_architecture;
        int shared_bytes;
        int blocks_per_multiprocessor;
        unsigned majors;
        Status (*launch)(const struct Launch *launch, void *stream);
        // NULL if it cannot finish a layer.
        Status (*launch_layer)(const struct Launch *launch, void *stream);
    } gpu;
    struct {
        Status (*drive)(const struct Kernel *kernel, const struct Problem *problem,
                        struct Run *run);
        bool (*is_supported)(void); // NULL if every CPU runs it
        void (*multiply_tile)(const struct MicroTile *tile);
        void (*multiply_thin)(const struct ThinStep *step); // may be NULL
        int thin_lanes;
        TypeSet thin_types; // of the large operand, which multiply_thin reads in place
    } cpu;
    Scheme scheme;
} Kernel;

static inline bool kernel_is_on_host(const Kernel *kernel) {
    return kernel->backend >= BACKEND_CPU;
}

// `rows` ends with a row that has no name.
void kernels_register(const Kernel rows[]);

// Ends with NULL.
const Kernel *const *kernel_table(void);

// For a scheme to fall back on.
const Kernel *fastest_simt_kernel(Type sum);

// `gpu` is NULL where there is none.
bool kernel_runs_on(const Kernel *kernel, const GpuTraits *gpu);

// The most terms that it may add into one float32 sum, or IMPOSSIBLE_SIZE if its sums are of
// another type. A longer K is cut into pieces, whose sums are added outside the kernel.
int64_t kernel_longest_float_sum(const Kernel *kernel);

// The type in which `kernel` reads values of `type` without loss, or TYPE_NONE if it cannot.
Type kernel_input_type(const Kernel *kernel, Type type);
