#include "select/tuning.h"

#include <string.h>

#include "base/integers.h"
#include "select/algorithm.h"

_Static_assert(sizeof(TuningKey) == 6 * sizeof(int64_t) + 6 * sizeof(int), "it has padding");

TunedConfig tuning_describe(const Problem *problem, const Options *options, const GpuTraits *gpu,
                            int device) {
    const Workload work = workload_of(problem, options, gpu);
    const Arithmetic *types = &work.arithmetic;
    const bool swaps = problem->transposed;
    // Those of one type share a key, whatever their groups.
    const Type stored = workload_stored_type(&work);
    const int64_t outweighed = work.traits & ACTIVATES ? HAS_VECTORS : 0;
    return (TunedConfig){
        .key = {.m = swaps ? problem_n(problem) : problem_m(problem),
                .n = swaps ? problem_m(problem) : problem_n(problem),
                .k = work.k,
                .batch = problem_is_grouped(problem) ? problem_experts(problem)
                                                     : problem_real_products(problem),
                .named = options->kernel,
                .backends = options->backends & GPU_BACKENDS,
                .device = device,
                .a = swaps ? types->b : types->a,
                .b = stored != TYPE_NONE ? stored
                     : swaps             ? types->a
                                         : types->b,
                .sum = types->sum,
                .result = type_part(types->result),
                .traits = work.traits & TUNED_TRAITS & ~outweighed},
        .layout = (int)(work.traits & LAYOUT_TRAITS) | (swaps ? IS_TRANSPOSED : 0),
    };
}

typedef struct {
    const Choice *wanted;
    bool has_kernel_and_cluster;
    int64_t most_slices;
} Admission;

// A search settles the slices for one tile and may then take another, so any tile's will do.
static void compare_with_wanted(const Choice *candidate, void *context) {
    Admission *admission = context;
    const Choice *wanted = admission->wanted;
    if (memcmp(&candidate->partition.cluster, &wanted->partition.cluster, sizeof(Cluster)) == 0)
        admission->has_kernel_and_cluster |= candidate->kernel == wanted->kernel;
    if (candidate->partition.cluster.k == wanted->partition.cluster.k)
        admission->most_slices = max(admission->most_slices, candidate->partition.slices);
}

static bool has_countable_sizes(const TuningKey *s) {
    const double MOST_MULTIPLY_ADDS = 0x1p60;
    return min(min(s->m, s->n), min(s->k, s->batch)) > 0 &&
           (double)s->m * (double)s->n * (double)s->k * (double)s->batch <= MOST_MULTIPLY_ADDS;
}

static void search_as_weight(const Workload *plain, const Options *options, Admission *admission) {
    const Type dequantized[] = {plain->arithmetic.b, TYPE_F32, TYPE_TF32};
    for (int i = 0; i < 3; i++) {
        Workload work = *plain;
        work.arithmetic.b = dequantized[i];
        work.traits |= type_size(work.arithmetic.a) == 4 ? QUANTIZES_X : 0;
        search_candidates(&work, options, (Visitor){compare_with_wanted, admission});
    }
}

bool tuning_admit(const TunedConfig *tuned, const GpuTraits *gpu) {
    const TuningKey *s = &tuned->key;
    if (!has_countable_sizes(s)) return false;
    const Options options = {.backends = s->backends, .kernel = s->named};
    const int64_t traits = (s->traits & ~PAIRS) | (s->named ? NAMES_KERNEL : 0);
    const Arithmetic types = {.a = s->a, .b = s->b, .sum = s->sum, .result = s->result};
    Workload work = {s->m, s->n, s->k, s->batch, traits, types, *gpu};
    if (traits & HAS_RAGGED_ROWS) work = workload_among_experts(work, s->batch);
    Admission admission = {.wanted = &tuned->choice};
    if (traits & STORED_TRAITS) search_as_weight(&work, &options, &admission);
    // A complex product shares its key with a batch of the real ones that it is made of.
    for (int complex_operands = 0; complex_operands < 4; complex_operands++) {
        const int of_a = complex_operands & 1, of_b = complex_operands >> 1;
        if (s->batch % (1 << (of_a + of_b)) != 0) continue;
        if (complex_operands && (traits & HAS_RAGGED_ROWS)) break;
        if (complex_operands && s->sum != TYPE_F32 && s->sum != TYPE_F64) break;
        Workload each = work;
        each.m <<= of_a;
        each.n <<= of_b;
        each.batch >>= of_a + of_b;
        each.traits |= (of_a ? A_IS_COMPLEX : 0) | (of_b ? B_IS_COMPLEX : 0);
        const Workload transposed = workload_transposed(&each);
        search_candidates(&each, &options, (Visitor){compare_with_wanted, &admission});
        search_candidates(&transposed, &options, (Visitor){compare_with_wanted, &admission});
    }

    const Partition partition = tuned->choice.partition;
    return admission.has_kernel_and_cluster && partition.slices >= 1 &&
           partition.slices <= admission.most_slices;
}

// The back end and the split of K decide the bits, so they hold for every layout. A tile that won
// in one layout may be slow in another, where the cost model picks it as it does for a chunk.
Choice tuning_apply(const TunedConfig *tuned, int layout, const Problem *problem,
                    const Options *options, const GpuTraits *gpu) {
    const Workload whole = workload_of(problem, options, gpu), work = workload_unfused(&whole);
    const Kernel *kernel = tuned->choice.kernel;
    // The key shows neither that a product is complex, nor that half of it would do.
    if (!kernel_supports(kernel, &work) ||
        ((work.traits & IS_SYMMETRIC) && search_gpu_kernels(problem, options, gpu).is_triangular))
        return (Choice){0};
    const Partition partition = tuned->choice.partition;
    Choice choice =
        search_fallback_for(search_partition(&work, kernel, partition.cluster, partition.slices),
                            problem, options, gpu);
    if (!choice.kernel) return choice;
    if (layout != tuned->layout) choice = search_for_chunk(problem, options, gpu, &choice, false);
    choice.reason = "tuned for this GPU";
    return choice;
}
