#include "select/search.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "select/algorithm.h"
#include "select/architecture.h"
#include "select/passes.h"
#include "select/proof_cost.h"

enum { CACHED_SEARCHES = 64, ONE_ROW_OF_TILES = 64 };

typedef struct {
    Workload work;
    const Options *options;
    const Choice *model; // if there is one, the sums must round as they do there
    Choice best;
    double best_cycles;
    bool wants_proofs;      // so only kernels that need one are admitted, and else only the others
    const Visitor *visitor; // if there is one, it gets every choice, and none is judged
} Search;

// For stream-K, if the last wave would leave enough of the GPU idle for long enough.
static int count_stream_k_blocks(const Workload *work, const Choice *choice) {
    const double WORTH_FILLING = 0.06;
    const int64_t FEWEST_STEPS = 16;
    const Kernel *kernel = choice->kernel;
    if (kernel->gpu.handoff_bytes == 0 || choice->partition.slices != 1 || choice->is_triangular ||
        (work->traits & RAGGED_TRAITS) || work->k < FEWEST_STEPS * kernel->tile_k)
        return 0;
    const double tiles_each = workload_blocks(work, choice) / work->gpu.multiprocessors;
    if (tiles_each < 1 || 1 - tiles_each / ceil(tiles_each) < WORTH_FILLING) return 0;
    const double each = fmax(tiles_each / LEAST_STREAMED_WAVES, 1);
    return (int)fmin(each, kernel->gpu.blocks_per_multiprocessor) * work->gpu.multiprocessors;
}

static double cycles_of(Choice choice, Workload work) {
    if (work.k == 0 || workload_results(&work) == 0) return 0;
    if (work.traits & HAS_RAGGED_K) {
        work.k = ceil_div(work.k, work.batch);
        choice.partition.slices =
            min(choice.partition.slices, ceil_div(work.k, choice.slice_depth) + 1);
        choice.slice_depth = min(choice.slice_depth, work.k);
    }
    const Algorithm *algorithm = choice.kernel->algorithm;
    return algorithm->cost(&choice, &work) +
           (algorithm->weight_types ? 0 : cycles_to_dequantize(&work));
}

static void consider(Search *search, const Choice *choice) {
    if (search->visitor) {
        search->visitor->visit(choice, search->visitor->context);
        return;
    }
    const double cycles = cycles_of(*choice, search->work);
    if (cycles >= search->best_cycles) return;
    search->best = *choice;
    search->best_cycles = cycles;
}

// Each block along K has a float sum of its own.
static int64_t deepest_slice(const Workload *work, const Choice *choice) {
    const Kernel *kernel = choice->kernel;
    const bool has_runs = (work->traits & (HAS_RAGGED_K | IS_REPRODUCIBLE)) == HAS_RAGGED_K &&
                          kernel->gpu.architecture->promotes_ragged_k;
    const int64_t longest = has_runs ? LONGEST_PROMOTED_SUM : kernel_longest_float_sum(kernel);
    return min(kernel->algorithm->supports(kernel, work), longest * choice->partition.cluster.k);
}

static Choice with_slices(const Workload *work, Choice choice, int64_t slices) {
    const int64_t unit = (int64_t)choice.kernel->tile_k * choice.partition.cluster.k;
    const int64_t deepest = deepest_slice(work, &choice) / unit * unit;
    // Even slices take the least time, but the emulator's end at fixed places.
    const bool has_fixed_ends =
        (work->traits & IS_REPRODUCIBLE) && choice.kernel->sum_type == TYPE_F32;
    slices = has_fixed_ends ? 1 : max(slices, ceil_div(work->k, deepest));
    choice.slice_depth = min(round_up(max(ceil_div(work->k, slices), 1), unit), deepest);
    choice.partition.slices = ceil_div(work->k, choice.slice_depth);
    choice.stream_k_blocks = count_stream_k_blocks(work, &choice);
    return choice;
}

Choice search_partition(const Workload *work, const Kernel *kernel, Cluster cluster,
                        int64_t slices) {
    return with_slices(work, (Choice){kernel, .partition = {cluster, 1}}, slices);
}

static void consider_slices(Search *search, const Choice *choice, int64_t slices) {
    const Choice sliced = with_slices(&search->work, *choice, slices);
    consider(search, &sliced);
}

// As many as fill the GPU, then half of that, and so on. Blocks that are left over from a wave of
// long ones take long too, so it may pay to fill the GPU several times.
static void consider_more_slices(Search *search, const Choice *choice, int64_t most) {
    const int64_t MOST_WAVES = 4, FEWEST_STEPS = 4;
    const Workload *work = &search->work;
    const double room = work->gpu.multiprocessors * choice->kernel->gpu.blocks_per_multiprocessor;
    const double filling = room / fmax(workload_blocks(work, choice), 1);
    int64_t last = min((int64_t)filling, most);
    for (int64_t slices = last; slices > 1; slices /= 2) consider_slices(search, choice, slices);
    most = min(most, work->k / choice->kernel->tile_k / FEWEST_STEPS);
    for (int64_t waves = 2; waves <= MOST_WAVES; waves++) {
        const int64_t slices = (int64_t)((double)waves * filling);
        if (slices > max(last, 1) && slices <= most) consider_slices(search, choice, last = slices);
    }
}

// The choice has no slices yet.
static void consider_cluster(Search *search, Choice choice) {
    const Workload *work = &search->work;
    const Kernel *kernel = choice.kernel;
    const Cluster cluster = choice.partition.cluster;
    const Partition *forced = search->options->partition;
    // Partial sums are added in float32, which is not the float16 sum that was asked for.
    const bool keeps_k =
        work->arithmetic.sum == TYPE_F16 || (work->traits & (IS_REPRODUCIBLE | REDUCES));
    const bool avoids_slices = search->wants_proofs || (work->traits & (PAIRS | HAS_RAGGED_K));
    const int64_t most_slices = keeps_k || (avoids_slices && !forced) ? 1 : MAX_VOLUNTARY_SLICES;
    // A cluster along K takes one tile, so the launch must know how many there are.
    if (cluster.k > 1 &&
        (keeps_k || kernel->algorithm->keeps_k_in_one_block || (work->traits & RAGGED_TRAITS)))
        return;
    if (forced) {
        const bool matches = memcmp(&cluster, &forced->cluster, sizeof cluster) == 0;
        if (matches && forced->slices > 0 && forced->slices <= most_slices)
            consider_slices(search, &choice, forced->slices);
    } else if (search->model) {
        choice.partition.slices = search->model->partition.slices;
        choice.slice_depth = search->model->slice_depth;
        choice.stream_k_blocks = count_stream_k_blocks(work, &choice);
        const bool is_too_deep = min(choice.slice_depth, work->k) > deepest_slice(work, &choice);
        if (cluster.k == search->model->partition.cluster.k && !is_too_deep)
            consider(search, &choice);
    } else {
        consider_slices(search, &choice, 1);
        if (cluster.k > 1) return;
        consider_more_slices(search, &choice, most_slices);
    }
}

// Tiles of one back end and type all add in the same order, but for strands.
static bool round_alike(const Kernel *x, const Kernel *y) {
    return x->backend == y->backend && x->operand_types == y->operand_types &&
           x->packed_type == y->packed_type && x->gpu.strands == y->gpu.strands &&
           x->algorithm == y->algorithm && x->promotes == y->promotes;
}

static bool is_admitted(const Search *search, const Kernel *kernel) {
    const Workload *work = &search->work;
    const bool allows_simt = search->options->backends & BACKEND_BIT(BACKEND_SIMT);
    if (work->gpu.lacks_tensor_cores && allows_simt && kernel->backend != BACKEND_SIMT)
        return false;
    if ((work->traits & FUSING_TRAITS) &&
        !workload_launchers(work, kernel)[workload_epilogue_class(work)])
        return false;
    return kernel_needs_proof(kernel) == search->wants_proofs &&
           options_allow(search->options, kernel, &work->gpu) &&
           (!search->model || round_alike(kernel, search->model->kernel)) &&
           kernel_supports(kernel, work);
}

static bool can_count_that_far(const Workload *work, const Choice *choice) {
    const int64_t most_tiles =
        saturating_product(ceil_div(work->m, 16) * ceil_div(work->n, 16) * work->batch,
                           ceil_div(work->k, deepest_slice(work, choice)));
    const int64_t parts = work->traits & COMPLEX_TRAITS ? 2 : 1;
    const int64_t k = saturating_product(work->k, choice->kernel->algorithm->k_stretch * parts);
    const int64_t rows = work->traits & HAS_RAGGED_ROWS ? work->m * work->batch : work->m;
    return max(max(rows, work->n), max(k, most_tiles)) <=
           choice->kernel->gpu.architecture->largest_count;
}

// Returns whether it could count that far.
static bool consider_kernel(Search *search, const Kernel *kernel) {
    const Workload *work = &search->work;
    const Architecture *architecture = kernel->gpu.architecture;
    Choice choice = {kernel, .partition = {{1, 1, 1}, 1}};
    if (!can_count_that_far(work, &choice)) return false;
    const bool wants_triangle =
        (work->traits & IS_SYMMETRIC) && architecture->takes_triangle && !search->visitor;
    for (const Cluster *cluster = architecture->clusters; cluster->m; cluster++) {
        choice.partition.cluster = *cluster;
        choice.is_triangular = false;
        consider_cluster(search, choice);
        choice.is_triangular = wants_triangle && architecture->takes_triangle(&choice, work);
        if (choice.is_triangular) consider_cluster(search, choice);
    }
    return true;
}

static int narrowest_operand(const Kernel *kernel) {
    const TypeSet of_weight = kernel->algorithm->weight_types;
    return __builtin_ctz(of_weight && kernel->gpu.architecture->takes_many_rows
                             ? TYPE_BIT(TYPE_I4)
                             : kernel->operand_types);
}

// Within a back end, wider operands only take more conversion and slower instructions. So each
// offers its kernels for the narrowest types that are accurate enough, and those compete by cost.
static void consider_backends(Search *search) {
    int narrowest[BACKEND_COUNT];
    for (Backend backend = 0; backend < BACKEND_COUNT; backend++) narrowest[backend] = TYPE_COUNT;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        int *type = &narrowest[(*row)->backend];
        if (narrowest_operand(*row) < *type && is_admitted(search, *row))
            *type = narrowest_operand(*row);
    }
    // Back ends round floats differently, and the emulator's bits are those of the first.
    const bool takes_first =
        (search->work.traits & IS_REPRODUCIBLE) && type_is_float(search->work.arithmetic.sum);
    BackendSet superseded = 0;
    for (Backend backend = 0; backend < BACKEND_COUNT; backend++) {
        if (narrowest[backend] == TYPE_COUNT || (superseded & BACKEND_BIT(backend))) continue;
        for (const Kernel *const *row = kernel_table(); *row; row++) {
            const bool is_offered = (*row)->backend == backend &&
                                    narrowest_operand(*row) == narrowest[backend] &&
                                    is_admitted(search, *row);
            // A visitor times them all, so it need not take the model's word.
            if (is_offered && consider_kernel(search, *row) && !search->visitor)
                superseded |= (*row)->gpu.architecture->supersedes;
        }
        if (takes_first) return;
    }
}

static Search find_among(const Workload *work, const Options *options, const Choice *model,
                         bool wants_proofs) {
    Search search = {*work, options, model, .best_cycles = INFINITY, .wants_proofs = wants_proofs};
    consider_backends(&search);
    return search;
}

// A kernel that is named, or is the model's, may have its fallback on any back end.
static Choice find_with_fallback(const Workload *work, const Options *options,
                                 const Choice *model) {
    const Choice models_fallback = model ? choice_fallback(model) : (Choice){0};
    const Prospects IF_NAMED = {1, 0.25};
    Workload unnamed = *work;
    unnamed.traits &= ~NAMES_KERNEL; // which would admit kernels that lose digits
    const Options any = {.backends = GPU_BACKENDS};
    const Choice fallback = find_among(&unnamed, &any, model ? &models_fallback : NULL, false).best;
    return choice_with_fallback(find_among(work, options, model, true).best, &fallback,
                                model ? model->prospects : IF_NAMED);
}

static Choice find_unfused(const Workload *work, const Options *options, const Choice *model) {
    if (kernel_needs_proof(model ? model->kernel : options->kernel))
        return find_with_fallback(work, options, model);
    const Search plain = find_among(work, options, model, false);
    if (model || options->partition || !plain.best.kernel) return plain.best;
    const Search proving = find_among(work, options, NULL, true);
    if (!proving.best.kernel) return plain.best;
    return weigh_proof(work, (Bid){proving.best, proving.best_cycles},
                       (Bid){plain.best, plain.best_cycles});
}

// Sums that leave the kernel cost far more than the choice of a tile can gain.
static Choice find_cheapest(const Workload *work, const Options *options, const Choice *model) {
    if (work->traits & FUSING_TRAITS) {
        const Choice fused = find_among(work, options, model, false).best;
        if (fused.kernel && fused.partition.slices == 1) return fused;
    }
    const Workload each = workload_unfused(work);
    return find_unfused(&each, options, model);
}

void search_candidates(const Workload *work, const Options *options, Visitor visitor) {
    const Workload each = workload_unfused(work); // as those that can pair are among them
    consider_backends(&(Search){each, options, .visitor = &visitor});
    consider_backends(&(Search){each, options, .wants_proofs = true, .visitor = &visitor});
}

// What both operands would have if they were dense and K-major. With one row of tiles, only their
// width and the split fill the GPU. So the split must suit a b in C order too, for which few widths
// are good.
static int64_t plainest_layout(const Workload *work) {
    const int64_t size = max(type_size(work->arithmetic.a), type_size(work->arithmetic.b));
    const int64_t of_pitch = work->k * size % GPU_ALIGNMENT    ? A_IS_MISALIGNED | B_IS_MISALIGNED
                             : work->k * size % GPU_CACHE_LINE ? A_STRADDLES | B_STRADDLES
                                                               : 0;
    if (work->m > ONE_ROW_OF_TILES || type_size(work->arithmetic.b) != 2) return of_pitch;
    return of_pitch | B_IS_MN_MAJOR | (work->n * size % GPU_ALIGNMENT ? B_IS_MISALIGNED : 0);
}

// The back end and the split of K decide the result's bits, so they are settled for the plainest
// layout. The real one then chooses among the tiles, which all give the same bits.
static Choice search_in_two_rounds(const Workload *work, bool is_transposed,
                                   const Options *options) {
    Workload plain = is_transposed ? workload_transposed(work) : *work;
    plain.traits = (plain.traits & ~LATE_TRAITS) | plainest_layout(&plain);
    const Choice first = find_cheapest(&plain, options, NULL);
    return first.kernel ? find_cheapest(work, options, &first) : first;
}

// What settles the bits of a choice's sums.
typedef struct {
    const Kernel *kernel;
    int64_t blocks_along_k, slices, slice_depth;
    Prospects prospects;
} Rounding;

static Rounding rounding_of(Choice choice) {
    return (Rounding){choice.kernel, choice.partition.cluster.k, choice.partition.slices,
                      choice.slice_depth, choice.prospects};
}

// All that a search depends on. It has no padding, so that it can be compared as bytes.
typedef struct {
    Workload work;
    const Kernel *named;
    BackendSet backends;
    int is_transposed;
    Rounding model, models_fallback; // if the sums must round as those of a larger product
} CacheKey;

// A search takes longer than a launch, so each thread keeps its recent ones.
typedef struct {
    CacheKey key;
    Choice choice;
} CacheEntry;

static CacheEntry *cache_entry_for(const Workload *work) {
    static _Thread_local CacheEntry entries[CACHED_SEARCHES];
    const int64_t parts[] = {work->m,
                             work->n,
                             work->k,
                             work->batch,
                             work->traits,
                             work->arithmetic.a,
                             work->arithmetic.result};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        hash = (hash + parts[i]) * 0x9E3779B97F4A7C15;
    return &entries[hash / (UINT64_MAX / CACHED_SEARCHES + 1)];
}

static Choice search(const Problem *problem, const Options *options, const GpuTraits *gpu,
                     const Choice *model) {
    CacheKey key = {workload_of(problem, options, gpu), options->kernel, options->backends,
                    .is_transposed = problem->transposed};
    const Workload *work = &key.work;
    if (options->partition) return model ? *model : find_cheapest(work, options, NULL);
    if (model) {
        key.model = rounding_of(*model);
        key.models_fallback = rounding_of(choice_fallback(model));
    }
    CacheEntry *entry = cache_entry_for(work);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its floats are copies of each other
    if (memcmp(&entry->key, &key, sizeof key) != 0) {
        *entry =
            (CacheEntry){key, model ? find_cheapest(work, options, model)
                                    : search_in_two_rounds(work, problem->transposed, options)};
    }
    return entry->choice;
}

Choice search_gpu_kernels(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    return search(problem, options, gpu, NULL);
}

Choice search_for_chunk(const Problem *chunk, const Options *options, const GpuTraits *gpu,
                        const Choice *whole, bool cuts_k) {
    Options same_backend = *options;
    same_backend.backends =
        BACKEND_BIT(whole->kernel->backend) | BACKEND_BIT(choice_fallback(whole).kernel->backend);
    // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): a Choice does not point to options
    const Choice choice = search(chunk, &same_backend, gpu, cuts_k ? NULL : whole);
    if (!cuts_k || options->kernel) return choice;
    // What is proven of each chunk leaves room for the rounding of only so many additions.
    const double chunks_along_k =
        (double)whole->slice_depth * (double)whole->partition.slices / (double)problem_k(chunk);
    const bool may_prove = whole->fallback.kernel && chunks_along_k <= (double)problem_k(chunk);
    return may_prove ? choice : choice_fallback(&choice);
}

Choice search_fallback_for(Choice choice, const Problem *problem, const Options *options,
                           const GpuTraits *gpu) {
    if (!kernel_needs_proof(choice.kernel)) return choice;
    const Choice found = search_gpu_kernels(problem, options, gpu),
                 fallback = choice_fallback(&found);
    return found.fallback.kernel ? choice_with_fallback(choice, &fallback, found.prospects)
                                 : (Choice){0};
}
