#include "select/search.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"

enum {
    MAX_WGMMA_COUNT = 1 << 30, // its coordinates and tiles are counted in 32 bits
    REMEMBERED_SEARCHES = 64,
};

static const Cluster CLUSTERS[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1},
                                   {1, 1, 2}, {1, 1, 4}, {1, 1, 8}};

typedef struct {
    Workload work;
    const Options *options;
    const Choice *model; // if there is one, K must be split as it is there
    Choice best;
    double best_cycles;
    const Visitor *visitor; // if there is one, it gets every choice, and none is judged
} Search;

static void consider(Search *search, const Choice *choice) {
    if (search->visitor) {
        search->visitor->visit(choice, search->visitor->context);
        return;
    }
    const double cycles = predict_cycles(choice, &search->work);
    if (cycles >= search->best_cycles) return;
    search->best = *choice;
    search->best_cycles = cycles;
}

// Each block along K has a float sum of its own.
static int64_t deepest_slice(const Workload *work, const Kernel *kernel, int blocks_along_k) {
    return min(arithmetic_deepest_slice(&work->arithmetic, kernel),
               kernel_longest_float_sum(kernel) * blocks_along_k);
}

Choice search_divide(const Workload *work, const Kernel *kernel, Cluster cluster, int64_t slices) {
    const int64_t unit = (int64_t)kernel->tile_k * cluster.k;
    const int64_t deepest = deepest_slice(work, kernel, cluster.k) / unit * unit;
    // Even slices take the least time, but the emulator's end at fixed places.
    const bool has_fixed_ends = (work->layout & IS_REPRODUCIBLE) && kernel->sum_type == TYPE_F32;
    slices = has_fixed_ends ? 1 : max(slices, ceil_div(work->k, deepest));
    const int64_t depth = min(round_up(max(ceil_div(work->k, slices), 1), unit), deepest);
    return (Choice){
        .kernel = kernel, .partition = {cluster, ceil_div(work->k, depth)}, .slice_depth = depth};
}

static void consider_slices(Search *search, const Kernel *kernel, Cluster cluster, int64_t slices) {
    const Choice choice = search_divide(&search->work, kernel, cluster, slices);
    consider(search, &choice);
}

static void consider_cluster(Search *search, const Kernel *kernel, Cluster cluster) {
    const Workload *work = &search->work;
    const Choice *model = search->model;
    const Partition *forced = search->options->partition;
    // Partial sums are added in float32, which is not the float16 sum that was asked for.
    const bool keeps_k = work->arithmetic.sum == TYPE_F16 || (work->layout & IS_REPRODUCIBLE);
    const int64_t most_pieces = keeps_k ? 1 : MAX_VOLUNTARY_SLICES;
    if (cluster.k > most_pieces || (cluster.k > 1 && kernel->scheme == SCHEME_DIGITS)) return;
    if (forced) {
        const bool matches = memcmp(&cluster, &forced->cluster, sizeof cluster) == 0;
        if (matches && forced->slices > 0 && forced->slices <= most_pieces)
            consider_slices(search, kernel, cluster, forced->slices);
    } else if (model) {
        if (cluster.k != model->partition.cluster.k || kernel->backend != model->kernel->backend)
            return;
        consider(search, &(Choice){.kernel = kernel,
                                   .partition = {cluster, model->partition.slices},
                                   .slice_depth = model->slice_depth});
    } else {
        consider_slices(search, kernel, cluster, 1);
        if (cluster.k > 1) return;
        // As many as fill the GPU, then half of that, and so on.
        const int64_t tiles = round_up(ceil_div(work->m, kernel->tile_m), cluster.m) *
                              round_up(ceil_div(work->n, kernel->tile_n), cluster.n) * work->batch;
        const int64_t room =
            (int64_t)work->gpu.multiprocessors * kernel->gpu.blocks_per_multiprocessor;
        for (int64_t slices = min(room / max(tiles, 1), most_pieces); slices > 1; slices /= 2) {
            consider_slices(search, kernel, cluster, slices);
        }
    }
}

static void consider_kernel(Search *search, const Kernel *kernel) {
    const size_t clusters =
        kernel->backend == BACKEND_WGMMA ? sizeof CLUSTERS / sizeof *CLUSTERS : 1;
    for (size_t i = 0; i < clusters; i++) consider_cluster(search, kernel, CLUSTERS[i]);
}

static bool is_fp16x3(const Kernel *kernel) {
    return kernel->scheme == SCHEME_SPLIT && kernel->packed_type == TYPE_F16;
}

// One value that cannot be split changes how all others are summed, and a layer's weight would be
// split again in every call.
static bool may_split(const Kernel *kernel, const Search *search) {
    const int64_t flags = search->work.layout;
    if (is_fp16x3(kernel) && !(flags & ALLOWS_FP16X3) && !search->options->kernel) return false;
    if (flags & IS_REPRODUCIBLE) return false;
    return !(flags & IS_LAYER) || !(search->options->backends & BACKEND_BIT(BACKEND_SIMT));
}

static bool can_run(const Kernel *kernel, const Search *search) {
    const Workload *work = &search->work;
    if (!options_allow(search->options, kernel, &work->gpu)) return false;
    const bool allows_simt = search->options->backends & BACKEND_BIT(BACKEND_SIMT);
    if (work->gpu.lacks_tensor_cores && allows_simt && kernel->backend != BACKEND_SIMT)
        return false;
    if (kernel->scheme == SCHEME_DIGITS && (work->layout & IS_LAYER)) return false;
    if (kernel->scheme == SCHEME_SPLIT)
        return may_split(kernel, search) && arithmetic_deepest_slice(&work->arithmetic, kernel) > 0;
    // Each type has wgmma tiles that finish a layer themselves. The others must be named.
    const bool leaves_layer = (work->layout & HAS_LAYER_TERMS) && !kernel->gpu.launch_layer;
    if (leaves_layer && kernel->backend == BACKEND_WGMMA && !search->options->kernel) return false;
    return arithmetic_deepest_slice(&work->arithmetic, kernel) > 0;
}

static bool can_count_that_far(const Kernel *kernel, const Workload *work) {
    if (kernel->backend != BACKEND_WGMMA) return true;
    const int64_t depth = deepest_slice(work, kernel, 1);
    const int64_t most_tiles = saturating_product(
        ceil_div(work->m, 16) * ceil_div(work->n, 16) * work->batch, ceil_div(work->k, depth));
    const int64_t k = saturating_product(work->k, kernel->scheme == SCHEME_SPLIT ? 3 : 1);
    return max(max(work->m, work->n), max(k, most_tiles)) <= MAX_WGMMA_COUNT;
}

// Back ends and operand types round differently, so only the types choose among them, never the
// sizes: the first back end that can, with its narrowest operands. But a scheme that loses nothing
// has to beat simt.
static int rank(const Kernel *kernel) {
    const bool competes = kernel->scheme != SCHEME_NONE && !is_fp16x3(kernel);
    return (int)(competes ? BACKEND_SIMT : kernel->backend) * TYPE_COUNT +
           __builtin_ctz(kernel->operand_types);
}

static Choice find_cheapest(const Workload *work, const Options *options, const Choice *model) {
    Search search = {*work, options, model, .best_cycles = INFINITY};
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const Kernel *kernel = *row;
        const int lead = search.best.kernel ? rank(search.best.kernel) - rank(kernel) : 1;
        if (lead < 0 || !can_run(kernel, &search)) continue;
        if (!can_count_that_far(kernel, work)) {
            if ((work->layout & IS_REPRODUCIBLE) && kernel->scheme == SCHEME_NONE)
                return (Choice){0};
            continue;
        }
        if (lead > 0) search.best_cycles = INFINITY;
        consider_kernel(&search, kernel);
    }
    return search.best;
}

// Back ends round differently, so a reproducible product has them all compete as one.
static int league(const Kernel *kernel, const Workload *work) {
    return work->layout & IS_REPRODUCIBLE ? 0 : (int)kernel->backend;
}

void search_candidates(const Workload *work, const Options *options, Visitor visitor) {
    Search search = {*work, options, .visitor = &visitor};
    const Kernel *leaders[BACKEND_COUNT] = {0};
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const Kernel **leader = &leaders[league(*row, work)];
        if (can_run(*row, &search) && (!*leader || rank(*row) < rank(*leader))) *leader = *row;
    }
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const Kernel *leader = leaders[league(*row, work)];
        if (leader && rank(*row) == rank(leader) && can_run(*row, &search) &&
            can_count_that_far(*row, work))
            consider_kernel(&search, *row);
    }
}

// How K is split decides the result's bits, so it is settled for the plainest layout. The real one
// then chooses among the tiles, which all give the same bits.
static Choice search_in_two_rounds(const Workload *work, bool is_transposed,
                                   const Options *options) {
    Workload plain = *work;
    plain.m = is_transposed ? work->n : work->m;
    plain.n = is_transposed ? work->m : work->n;
    const int element_bytes =
        (int)max(type_size(work->arithmetic.a), type_size(work->arithmetic.b));
    plain.layout = work->k * element_bytes % GPU_CACHE_LINE != 0 ? A_STRADDLES | B_STRADDLES : 0;
    plain.layout |= work->layout & ~(A_STRADDLES | B_STRADDLES | B_IS_MN_MAJOR);
    const Choice first = find_cheapest(&plain, options, NULL);
    return first.kernel ? find_cheapest(work, options, &first) : first;
}

// An operand that has to be copied first gets a good pitch then.
static bool straddles(const View *operand) {
    const int slow_axis =
        row_axis(operand) + column_axis(operand) - view_fastest_matrix_axis(operand);
    const int64_t pitch = operand->strides[slow_axis];
    return operand->device != HOST && pitch % GPU_ALIGNMENT == 0 && pitch % GPU_CACHE_LINE != 0;
}

static bool allows_fp16x3(const Problem *p, const Options *options) {
    const Type wider = p->a.type > p->b.type ? p->a.type : p->b.type;
    return options->precision == PRECISION_FP16X3 && (wider == TYPE_F32 || wider == TYPE_F64);
}

Workload search_workload(const Problem *p, const Options *options, const GpuTraits *gpu) {
    const bool b_is_mn_major =
        type_size(p->arithmetic.b) == 2 && view_fastest_matrix_axis(&p->b) == column_axis(&p->b);
    const int layout = (straddles(&p->a) ? A_STRADDLES : 0) | (straddles(&p->b) ? B_STRADDLES : 0) |
                       (b_is_mn_major ? B_IS_MN_MAJOR : 0) |
                       (problem_has_layer_terms(p) ? HAS_LAYER_TERMS : 0) |
                       (p->is_reproducible ? IS_REPRODUCIBLE : 0) | (p->is_layer ? IS_LAYER : 0) |
                       (allows_fp16x3(p, options) ? ALLOWS_FP16X3 : 0);
    Arithmetic real = p->arithmetic;
    real.result = type_part(real.result);
    return (Workload){problem_m(p), problem_n(p), problem_k(p), problem_real_products(p),
                      layout,       real,         *gpu};
}

// All that a search depends on. It has no padding, so that it can be compared as bytes.
typedef struct {
    Workload work;
    const Kernel *named;
    BackendSet backends;
    int is_transposed;
    int64_t pieces, slices, slice_depth; // of K, if it must be split as for a larger product
} Question;

// A search takes longer than a launch, so each thread remembers its recent ones.
typedef struct {
    Question question;
    Choice choice;
} Memory;

static Memory *memory_for(const Workload *work) {
    static _Thread_local Memory memories[REMEMBERED_SEARCHES];
    const int64_t parts[] = {work->m,
                             work->n,
                             work->k,
                             work->batch,
                             work->layout,
                             work->arithmetic.a,
                             work->arithmetic.result};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        hash = (hash + parts[i]) * 0x9E3779B97F4A7C15;
    return &memories[hash / (UINT64_MAX / REMEMBERED_SEARCHES + 1)];
}

static Choice search(const Problem *problem, const Options *options, const GpuTraits *gpu,
                     const Choice *model) {
    Question question = {search_workload(problem, options, gpu), options->kernel, options->backends,
                         .is_transposed = problem->transposed};
    const Workload *work = &question.work;
    if (options->partition) return model ? *model : find_cheapest(work, options, NULL);
    if (model) {
        question.pieces = model->partition.cluster.k;
        question.slices = model->partition.slices;
        question.slice_depth = model->slice_depth;
    }
    Memory *memory = memory_for(work);
    if (memcmp(&memory->question, &question, sizeof question) != 0) {
        *memory =
            (Memory){question, model ? find_cheapest(work, options, model)
                                     : search_in_two_rounds(work, problem->transposed, options)};
    }
    return memory->choice;
}

Choice search_gpu_kernels(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    return search(problem, options, gpu, NULL);
}

Choice search_for_chunk(const Problem *tile, const Options *options, const GpuTraits *gpu,
                        const Choice *whole, bool cuts_k) {
    Options same_backend = *options;
    same_backend.backends = BACKEND_BIT(whole->kernel->backend);
    // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): a Choice does not point to options
    return search(tile, &same_backend, gpu, cuts_k ? NULL : whole);
}
