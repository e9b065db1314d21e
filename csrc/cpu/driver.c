// Cuts the result into blocks, and gives each block to one thread for the whole of K. A thread
// packs its own operands and keeps its sums in cache until the epilogue, so scratch memory does
// not grow with the operands, and neither the blocks' size nor the thread count changes a bit.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/integers.h"
#include "core/thread_pool.h"
#include "cpu/cpu.h"
#include "cpu/epilogue.h"
#include "cpu/pack.h"

enum {
    LARGEST_BLOCK = 256, // with its packed operands, it about fills a level 2 cache
    SMALLEST_BLOCK = 32,
    BLOCKS_PER_THREAD = 4,
    WORK_PER_THREAD = 1 << 19, // multiply-adds that repay waking one
    CACHE_LINE = 64,
};

_Static_assert(2 * LARGEST_BLOCK <= MAX_PACKED_EXTENT && 2 * LARGEST_BLOCK <= MAX_EPILOGUE_LINE,
               "a block, rounded up to whole tiles, must fit the line buffers");

typedef struct {
    const Kernel *kernel;
    const Problem *problem;
    Run *run;
    Packing a, b;
    Type sum_type; // as stored between steps of K
    int block_m, block_n;
    int64_t blocks_m, blocks_n;
    int64_t a_bytes, b_bytes, scratch_bytes; // a seat's scratch: packed A, packed B, sums
    char *scratch;
    atomic_bool stopped, overflowed;
} Driver;

typedef struct {
    int64_t matrix, row, column;
    int rows, columns;
    char *packed_a, *packed_b, *sums;
} Block;

static char *element(const View *view, int64_t matrix, int64_t row, int64_t column) {
    return view_address(view, row_axis(view), matrix) + row * view->strides[row_axis(view)] +
           column * view->strides[column_axis(view)];
}

static void add_step(Driver *driver, const Block *block, int64_t k, int depth) {
    const Kernel *kernel = driver->kernel;
    char *a = element(driver->a.view, block->matrix, block->row, k);
    char *b = element(driver->b.view, block->matrix, k, block->column);
    if (cpu_pack(&driver->a, block->packed_a, a, block->rows, depth)) driver->overflowed = true;
    if (cpu_pack(&driver->b, block->packed_b, b, block->columns, depth)) driver->overflowed = true;

    const int64_t lane_bytes = (int64_t)depth * type_size(driver->a.packed_type);
    for (int64_t j = 0; j < block->columns; j += kernel->tile_n) {
        for (int64_t i = 0; i < block->rows; i += kernel->tile_m) {
            char *sums = block->sums + (i * driver->block_n + j) * type_size(driver->sum_type);
            kernel->cpu.micro_kernel(depth, block->packed_a + i * lane_bytes,
                                     block->packed_b + j * lane_bytes, sums, driver->block_n);
        }
    }
}

static void finish_block(Driver *driver, const Block *block) {
    const Problem *problem = driver->problem;
    for (int64_t i = 0; i < block->rows; i++) {
        char *sums = block->sums + i * driver->block_n * type_size(driver->sum_type);
        char *c = problem_reads_c(problem)
                      ? element(&problem->c, block->matrix, block->row + i, block->column)
                      : NULL;
        char *d = element(&problem->d, block->matrix, block->row + i, block->column);
        if (cpu_finish_line(problem, dense_line(sums, driver->sum_type), c, d, block->columns)) {
            driver->overflowed = true;
        }
    }
}

static bool has_stopped(Driver *driver, int seat) {
    Run *run = driver->run;
    if (seat == 0 && !driver->stopped && run->should_stop && run->should_stop(run)) {
        driver->stopped = true;
    }
    return driver->stopped;
}

static void multiply_block(void *context, int64_t index, int seat) {
    Driver *driver = context;
    if (driver->stopped) return;
    const Problem *problem = driver->problem;
    Block block = {
        .matrix = index / driver->blocks_n / driver->blocks_m,
        .row = index / driver->blocks_n % driver->blocks_m * driver->block_m,
        .column = index % driver->blocks_n * driver->block_n,
        .packed_a = driver->scratch + seat * driver->scratch_bytes,
    };
    block.rows = (int)smaller(driver->block_m, problem_m(problem) - block.row);
    block.columns = (int)smaller(driver->block_n, problem_n(problem) - block.column);
    block.packed_b = block.packed_a + driver->a_bytes;
    block.sums = block.packed_b + driver->b_bytes;

    memset(block.sums, 0, (size_t)driver->block_m * driver->block_n * type_size(driver->sum_type));
    const int step = driver->kernel->tile_k;
    for (int64_t k = 0; k < problem_k(problem); k += step) {
        if (has_stopped(driver, seat)) return;
        add_step(driver, &block, k, (int)smaller(step, problem_k(problem) - k));
    }
    finish_block(driver, &block);
}

// Large blocks pack the least, but every thread should get several.
static int64_t cut_into_blocks(Driver *driver, int threads) {
    const int64_t m = problem_m(driver->problem);
    const int64_t n = problem_n(driver->problem);
    for (int side = LARGEST_BLOCK;; side /= 2) {
        driver->block_m = (int)round_up(divide_up(m, divide_up(m, side)), driver->kernel->tile_m);
        driver->block_n = (int)round_up(divide_up(n, divide_up(n, side)), driver->kernel->tile_n);
        driver->blocks_m = divide_up(m, driver->block_m);
        driver->blocks_n = divide_up(n, driver->block_n);
        const int64_t blocks = problem_batch(driver->problem) * driver->blocks_m * driver->blocks_n;
        const bool is_enough = threads == 1 || blocks >= (int64_t)threads * BLOCKS_PER_THREAD;
        if (is_enough || side == SMALLEST_BLOCK) return blocks;
    }
}

static Type stored_sum_type(const Kernel *kernel, const Arithmetic *arithmetic) {
    if (kernel->sum_type == TYPE_F16) return TYPE_F32;
    return kernel->sum_type == TYPE_I64 ? arithmetic->sum : kernel->sum_type;
}

Status cpu_drive(const Kernel *kernel, const Problem *problem, Run *run) {
    const Arithmetic *types = &problem->arithmetic;
    const Type packed_type = kernel_input_type(kernel, types->a);
    const int rows = row_axis(&problem->d);
    const int columns = column_axis(&problem->d);
    Driver driver = {
        .kernel = kernel,
        .problem = problem,
        .run = run,
        .a = {&problem->a, rows, columns, types->a, packed_type, kernel->tile_m},
        .b = {&problem->b, columns, rows, types->b, packed_type, kernel->tile_n},
        .sum_type = stored_sum_type(kernel, types),
    };
    const int64_t work = saturating_product(view_size(&problem->d), problem_k(problem) + 1);
    int threads = (int)smaller(run->threads, divide_up(work, WORK_PER_THREAD));
    const int64_t blocks = cut_into_blocks(&driver, threads);
    threads = (int)smaller(threads, blocks);

    const int64_t lane_bytes = smaller(kernel->tile_k, problem_k(problem)) * type_size(packed_type);
    const int64_t sum_bytes = (int64_t)driver.block_m * driver.block_n * type_size(driver.sum_type);
    driver.a_bytes = round_up(driver.block_m * lane_bytes, CACHE_LINE);
    driver.b_bytes = round_up(driver.block_n * lane_bytes, CACHE_LINE);
    driver.scratch_bytes = driver.a_bytes + driver.b_bytes + round_up(sum_bytes, CACHE_LINE);
    driver.scratch = aligned_alloc(CACHE_LINE, threads * driver.scratch_bytes);
    if (!driver.scratch) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate scratch memory for %d threads", threads);
    }
    parallel_for(threads, blocks, multiply_block, &driver);
    free(driver.scratch);
    run->overflowed |= driver.overflowed;
    return driver.stopped ? STATUS_RAISED : STATUS_OK;
}
