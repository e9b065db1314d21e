// The kernel of gpu/kernels/memory_bound/small.cu.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/architectures/small_box.h"
#include "select/fitted.h"
#include "select/passes.h"

// The simt tiles sum this much of K in one run, so up to here their bits are the same.
enum { DEEPEST = 256 };
enum { WIDEST_SIDE = 4, WARP = 32 };

// Threads read single numbers, or pairs of lines. Pitches are odd in that unit, to spread over the
// banks.
SmallPitches small_pitches(int side, int lines, int depth) {
    if (side == 1) return (SmallPitches){lines * (depth | 1) | 1, depth | 1, 1};
    const int k_pitch = (int)round_up(lines, 2) | 2;
    return (SmallPitches){depth * k_pitch | 2, 1, k_pitch};
}

// As many of `length` as make even boxes of at most `most`.
static int share_of(int64_t length, int64_t most) {
    if (length <= most) return (int)length;
    const int64_t unit = most >= 2 * WARP ? WARP : WIDEST_SIDE;
    return (int)round_up(ceil_div(length, ceil_div(length, most / unit * unit)), unit);
}

static int64_t threads_for_matrix(SmallBox box) {
    return ceil_div(box.rows, box.side) * ceil_div(box.columns, box.side);
}

// A large box repays starting it, but each multiprocessor should get two, and many if they are
// long.
static int64_t sums_in_box(double for_multiprocessor) {
    const double FEWEST = 16, USUAL = 1 << 14, MOST = 1 << 16;
    const double usual = fmin(fmax(for_multiprocessor / 2, FEWEST), USUAL);
    return (int64_t)fmin(fmax(for_multiprocessor / 16, usual), MOST);
}

SmallBox small_box(SmallProduct product, int multiprocessors) {
    const int64_t PADDING = 8, SHORT_K = 8;
    const int64_t fewer = min(product.rows, product.columns),
                  more = max(product.rows, product.columns);
    const int depth = (int)product.depth, room = SMALL_BOX_BYTES / product.size;
    const int64_t sums =
        sums_in_box((double)product.batch * (double)fewer * (double)more / multiprocessors);
    const int64_t lines = room / (depth | 1) - PADDING;
    // Where writing is nearly all the work, long rows suit device memory best.
    const int64_t side = min(lines / 2, (int64_t)sqrt((double)sums));
    const bool is_outer = depth <= 2 && fewer > side;
    const int shorter = share_of(is_outer ? product.rows : fewer, is_outer ? min(side, 32) : side);
    const int longer =
        share_of(is_outer ? product.columns : more, min(lines - shorter, sums / shorter));

    const bool is_wide = is_outer || product.rows < product.columns;
    // Pairs of an odd row are stored one number at a time, which a short K does not repay.
    const bool takes_pairs =
        product.is_complex || (fewer > 1 && (product.columns % 2 == 0 || depth > SHORT_K));
    SmallBox box = {1, is_wide ? shorter : longer, is_wide ? longer : shorter, 1 + takes_pairs};
    const int each = small_pitches(box.side, shorter, depth).matrix +
                     small_pitches(box.side, longer, depth).matrix;
    int64_t matrices = min(min(room / each, sums / shorter / longer), product.batch);
    // Wide patches of a narrow result would scatter their stores.
    if (takes_pairs && shorter > 3 * WIDEST_SIDE &&
        matrices * threads_for_matrix(box) > SMALL_THREADS)
        box.side = WIDEST_SIDE;
    // The last round should leave few threads idle.
    const int64_t threads = threads_for_matrix(box), rounds = matrices * threads / SMALL_THREADS;
    if (rounds > 0) matrices = max(rounds * SMALL_THREADS / threads, 1);
    box.matrices = (int)matrices;
    return box;
}

FITTED(START, 1650)
FITTED(BOX_LATENCY, 1520)
FITTED(LATENCY_OF_EACH_K, 6.13)
FITTED(LATENCY_OF_EACH_NUMBER, 0.26)
FITTED(EACH_BOX, 1370)
FITTED(EACH_INPUT, 0.0414)
FITTED(EACH_WIDENED_INPUT, 0.141)
FITTED(EACH_THREAD, 0.885)
FITTED(WIDE_SLOWDOWN, 0.917) // with sums of 8 bytes
FITTED(EACH_SUM, 0.115)
FITTED(EACH_MISALIGNED_SUM, 0.805)
FITTED(BYTES_PER_CYCLE, 2840)

static double cycles(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const int64_t depth = min(choice->slice_depth, work->k);
    const int all = work->gpu.multiprocessors;
    const int size = type_size(kernel->sum_type);
    const SmallBox box = small_box(
        (SmallProduct){work->batch, work->m, work->n, depth, size, work->traits & COMPLEX_TRAITS},
        all);
    const double boxes = (double)ceil_div(work->batch, box.matrices) *
                         (double)ceil_div(work->m, box.rows) *
                         (double)ceil_div(work->n, box.columns) * (double)choice->partition.slices;
    const double boxes_each = ceil(boxes / all);
    const double rounds = fmax(boxes_each / kernel->gpu.blocks_per_multiprocessor, 1);
    const double inputs = (double)(depth * box.matrices * (box.rows + box.columns));
    const bool widens = min(type_size(work->arithmetic.a), type_size(work->arithmetic.b)) < size;
    const int64_t threads = round_up(box.matrices * threads_for_matrix(box), WARP);
    // Shared memory is the limit, so a wider square costs only its longer side.
    const double multiplying = (double)(depth * threads * box.side * WIDEST_SIDE) / kernel->rate;
    const double limits[] = {
        (size == 8 ? WIDE_SLOWDOWN : 1) * boxes_each *
            (EACH_BOX + inputs * (EACH_INPUT + (widens ? EACH_WIDENED_INPUT : 0)) +
             (double)threads * EACH_THREAD + multiplying),
        rounds *
            (BOX_LATENCY + inputs * LATENCY_OF_EACH_NUMBER +
             (double)(ceil_div(threads, SMALL_THREADS) * depth * box.side) * LATENCY_OF_EACH_K),
        workload_results(work) / all *
            (box.side > 1 && work->n % 2 ? EACH_MISALIGNED_SUM : EACH_SUM),
        workload_bytes(work, choice, type_size(work->arithmetic.a), type_size(work->arithmetic.b)) /
            BYTES_PER_CYCLE,
    };
    return START + overlapped_cycles(limits, sizeof limits / sizeof *limits);
}

static int64_t deepest_slice(const Kernel *kernel, const Workload *work) {
    (void)kernel;
    // It has no full epilogue, and a tile that has costs no more than a finish step would.
    if (workload_epilogue_class(work) == EPILOGUE_FULL && !(work->traits & NAMES_KERNEL)) return 0;
    const bool may_slice = (work->traits & NAMES_KERNEL) && !(work->traits & IS_REPRODUCIBLE);
    return work->k <= DEEPEST || may_slice ? DEEPEST : 0;
}

const Architecture SMALL_ARCHITECTURE = {
    ON_EVERY_GPU,   .cycles = cycles, .deepest_slice = deepest_slice, .reads_any_strides = true,
    .widens = true,
};
