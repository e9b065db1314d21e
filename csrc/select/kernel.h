// The kernel table. Back ends register their rows; the planner, tests and benchmarks walk them.
#pragma once

#include "problem/arithmetic.h"
#include "problem/ragged.h"

// Which axis of an operand is contiguous: K, or the other one (M for A, N for B).
typedef enum { K_MAJOR = 1, MN_MAJOR = 2 } Major;

// GPU kernels move 16 bytes at a time, so arrays that tcgemm lays out have their lines aligned so.
enum { GPU_ALIGNMENT = 16 };
enum { GPU_CACHE_LINE = 128 };

// The blocks that work together; at most one of these is above 1. A pair along M or N loads its
// common operand once. Blocks along K each sum a share of it, and add them up themselves.
typedef struct {
    int m, n, k;
} Cluster;

// How a product is shared out among blocks, beyond their tile.
typedef struct Partition {
    Cluster cluster;
    // Split-K slices, whose sums go to the workspace for the finish step to add in order.
    int64_t slices;
} Partition;

// To keep the GPU busy. A sum that is too long for its kernel may take more.
enum { MAX_VOLUNTARY_SLICES = 256 };

// Of stream-K, from the first head on. With less, tails would wait for heads that run slowly.
#define LEAST_STREAMED_WAVES 1.3

// GPU kernels count the bytes of their K in 32 bits.
enum { MAX_SLICE_DEPTH = 1 << 27 };

// The CPU has another method, and order of summation, for up to this many rows or columns.
enum { MOST_THIN_ROWS = 8 };

// What planning needs to know about a GPU.
typedef struct {
    int architecture; // compute capability: 75 for 7.5
    int multiprocessors;
    int shared_bytes; // the most shared memory that one block may have
    int megahertz;
    int float64_slowdown;   // beside float32
    int lacks_tensor_cores; // though it has their instructions, as a GTX 16 does
    int link_megabytes;     // a second, in each direction, by its specification
    int memory_megahertz, memory_bus_bits;
} GpuTraits;

struct Launch;
struct Problem;
struct Run;

struct MicroTile;
struct SmallBatch;
struct ThinStep;
struct WeightDots;

typedef Status Launcher(const struct Launch *launch, void *stream);

typedef struct Kernel {
    const char *name;
    Backend backend;
    const struct Algorithm *algorithm; // that it makes a product of its operand types by
    TypeSet operand_types;
    Type packed_type; // what operands are widened to or split into for it, or TYPE_NONE
    Type sum_type;
    bool promotes; // it sums short runs of K from zero, and adds each to its total, to nearest
    int tile_m, tile_n, tile_k;
    float rate; // multiply-adds a cycle on one busy multiprocessor or core, for the cost model
    struct {
        const struct Architecture *architecture;
        int min_capability;
        int shared_bytes;
        int blocks_per_multiprocessor;
        int stages_per_step; // that it loads for each tile_k of the product's K
        unsigned majors;
        // It takes a product only with the linear class, and leaves any that it lacks to the finish
        // step.
        Launcher *launch[RAGGED_AXES][EPILOGUE_CLASSES];
        int threads;
        int handoff_bytes; // that a block needs for stream-K, or 0 if it has none
        int strands;       // into which it deals the terms of a sum, or 0 if it takes them in order
    } gpu;
    struct {
        Status (*drive)(const struct Kernel *kernel, const struct Problem *problem,
                        struct Run *run);
        bool (*is_supported)(void); // NULL if every CPU runs it
        void (*multiply_tile)(const struct MicroTile *tile);
        void (*multiply_thin)(const struct ThinStep *step); // may be NULL
        int thin_lanes;
        TypeSet thin_types; // of the large operand, which multiply_thin reads in place
        void (*multiply_small)(const struct SmallBatch *batch); // may be NULL
        void (*multiply_weight)(const struct WeightDots *dots); // may be NULL
    } cpu;
} Kernel;

// What the cost model expects of an algorithm that needs a proof.
typedef struct {
    double time_if_proven; // as a share of its fallback's
    double most_failing;   // a share of the tiles. If more fail, the fallback takes them all.
} Prospects;

// How a product is to be made.
typedef struct {
    const Kernel *kernel;
    Partition partition; // with no slices at all if a GPU is given a K of 0
    int64_t slice_depth; // K of each slice but the last
    int stream_k_blocks; // or 0 for none
    bool is_triangular;  // of a symmetric product, tiles above the diagonal are left out
    const char *reason;  // NULL unless it is one that the kernel and the options do not show
    // The same, for the tiles that its algorithm cannot prove. It has no kernel if that needs no
    // proof.
    struct {
        const Kernel *kernel;
        Partition partition;
        int64_t slice_depth;
        int stream_k_blocks;
        bool is_triangular;
    } fallback;
    Prospects prospects; // if it has a fallback
} Choice;

// The choice itself, if it needs none.
Choice choice_fallback(const Choice *choice);
Choice choice_with_fallback(Choice choice, const Choice *fallback, Prospects prospects);

static inline bool kernel_is_on_host(const Kernel *kernel) { return !kernel->gpu.architecture; }

// `rows` ends with a row that has no name.
void kernels_register(const Kernel rows[]);

// Ends with NULL.
const Kernel *const *kernel_table(void);

// Takes "auto", "gpu", a back end's name or a kernel's. False if it is none of them.
bool options_set_backend(Options *options, const char *name);

// Tensor cores chop, so a sum of terms of one sign falls short by 1e-4 after the first of these. To
// add shorter runs to a total, to nearest, takes the second to do as badly at worst.
enum { LONGEST_CHOPPED_SUM = 1 << 14, LONGEST_PROMOTED_SUM = 1 << 18 };

// The most terms that it may add into one float32 sum, or IMPOSSIBLE_SIZE if its sums are of
// another type. A longer K is cut into slices, whose sums are added outside the kernel.
int64_t kernel_longest_float_sum(const Kernel *kernel);

// The type in which `kernel` reads values of `type` without loss, or TYPE_NONE if it cannot.
Type kernel_input_type(const Kernel *kernel, Type type);

// The longest slice of K that one launch of it sums as demanded; 0 if it cannot at all.
int64_t kernel_deepest_slice(const Kernel *kernel, const Arithmetic *arithmetic);
