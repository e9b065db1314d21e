#include "cpu/driver.h"

#include <math.h>

#include "base/integers.h"

#include "cpu/scaled_rows.h"
#include "cpu/scratch.h"
#include "host/thread_pool.h"

enum {
    CYCLES_PER_THREAD = 20000, // that repay calling on one
    STACK_SCRATCH_BYTES = 24 << 10,

    EXACT_BYTE_PRODUCTS = 1 << 15, // that never wrap in int32
};

typedef struct {
    Job job;
    Driver *driver;
    const Method *method;
    int64_t down, across;
    char *scratch;
    int64_t scratch_bytes, totals_bytes; // for each seat, whose scratch ends with its totals
} Blocks;

static void check_in(Driver *driver) {
    if (driver->stopped) return;
    Run *run = driver->run;
    run->multiply_adds =
        fmax(run->multiply_adds, driver->earlier_multiply_adds + (double)driver->multiply_adds);
    if (run_check_in(run) != STATUS_OK) driver->stopped = true;
}

bool driver_has_stopped(Driver *driver, const Block *block) {
    if (block->seat == 0) check_in(driver);
    return driver->stopped;
}

static char *in_matrix(const View *view, int64_t matrix, int64_t offset) {
    return view->data ? view_address(view, row_axis(view), matrix) + offset : NULL;
}

static void multiply_block(void *context, int64_t index, int seat) {
    const Blocks *blocks = context;
    Driver *driver = blocks->driver;
    const Problem *p = driver->problem;
    const int64_t matrix = index / blocks->across / blocks->down;
    const int64_t row = index / blocks->across % blocks->down * driver->block_m;
    const int64_t column = index % blocks->across * driver->block_n;
    Block block = {
        .rows = (int)min(driver->block_m, driver->m - row),
        .columns = (int)min(driver->block_n, driver->n - column),
        .a = in_matrix(driver->a.view, matrix, row * driver->a.extent_stride),
        .b = in_matrix(driver->b.view, matrix, column * driver->b.extent_stride),
        .scratch = blocks->scratch + seat * blocks->scratch_bytes,
        .seat = seat,
    };
    FOR_EACH_ROLE (role, problem_roles(p) & EPILOGUE_ROLES) {
        const View *view = &p->views[role];
        block.at[role] = in_matrix(view, matrix, offset_in_result(driver, view, row, column));
    }
    if (driver_cuts_k(driver)) {
        block.totals = block.scratch + blocks->scratch_bytes - blocks->totals_bytes;
        memset(block.totals, 0, blocks->totals_bytes);
    }
    for (int64_t left = driver->k;; left -= block.depth) {
        block.depth = min(left, driver->slice_depth);
        block.is_last_slice = left == block.depth;
        blocks->method->multiply(driver, &block);
        if (block.is_last_slice || driver->stopped) return;
        block.a += block.depth * driver->a.k_stride;
        block.b += block.depth * driver->b.k_stride;
    }
}

static Type stored_sum_type(const Kernel *kernel, const Arithmetic *arithmetic) {
    if (kernel->sum_type == TYPE_F16) return TYPE_F32;
    return kernel->sum_type == TYPE_I64 ? arithmetic->sum : kernel->sum_type;
}

static int64_t slice_depth(const Kernel *kernel, const Arithmetic *arithmetic) {
    const bool widens = kernel->sum_type == TYPE_I32 && type_size(arithmetic->sum) == TOTAL_BYTES;
    return widens ? EXACT_BYTE_PRODUCTS : kernel_longest_float_sum(kernel);
}

static void swap_operands(Driver *driver) {
    const Operand a = driver->a;
    const int64_t m = driver->m;
    driver->a = driver->b;
    driver->b = a;
    driver->m = driver->n;
    driver->n = m;
    driver->is_swapped = !driver->is_swapped;
}

static const Method *choose_method(Driver *driver) {
    if (driver->n < driver->m && driver->n <= MOST_THIN_ROWS) swap_operands(driver);
    if (thin_can_multiply(driver)) return &THIN;
    // A tile is wide, so a few columns are better as its rows. That has the large operand packed,
    // which does not repay where it could be read in place and fills half a tile or so.
    const Operand *large = &driver->b;
    const bool is_well_as_it_was =
        driver->n <= driver->kernel->tile_n ||
        (driver->m > MOST_THIN_ROWS / 2 && type_size(large->packed_type) >= 4 &&
         operand_is_native(large, large->packed_type));
    if (driver->is_swapped && is_well_as_it_was) swap_operands(driver);
    return &BLOCKED;
}

// Each element of an operand or the result costs about a quarter of a cycle, besides its products.
static int64_t estimate_cycles(const Driver *driver) {
    const double m = (double)driver->m, n = (double)driver->n, k = (double)driver->k;
    const double each = m * n * k / (driver->kernel->rate + 1) + (m * k + k * n + m * n) / 4 + 100;
    const double cycles = each * (double)problem_batch(driver->problem);
    return cycles < (double)IMPOSSIBLE_SIZE ? (int64_t)cycles : IMPOSSIBLE_SIZE;
}

static void multiply_blocks(Blocks *blocks, int64_t count, int threads) {
    Driver *driver = blocks->driver;
    Job *job = &blocks->job;
    const double each = problem_multiply_adds(driver->problem) / (double)count;
    job_open(job, threads, multiply_block, blocks);
    job_add(job, count);
    while (!driver->stopped && job_work(job) && count > 1) {
        // This covers for steps that were too small to be counted.
        driver->run->multiply_adds =
            fmax(driver->run->multiply_adds,
                 driver->earlier_multiply_adds + each * (double)(job->next_index - threads));
        check_in(driver);
    }
    job_abandon(job);
    while (!job_wait_briefly(job)) check_in(driver);
    job_close(job);
}

static Status drive(const Kernel *kernel, const Problem *problem, Run *run) {
    const Arithmetic *types = &problem->arithmetic;
    const View *a = &problem->a, *b = &problem->b;
    const int rows = row_axis(a), columns = column_axis(a);
    Driver driver = {
        .kernel = kernel,
        .problem = problem,
        .run = run,
        .a = {a, problem_m(problem) > 1 ? a->strides[rows] : 0, a->strides[columns], types->a,
              kernel_input_type(kernel, types->a)},
        .b = {b, problem_n(problem) > 1 ? b->strides[columns] : 0, b->strides[rows], types->b,
              kernel_input_type(kernel, types->b)},
        .m = problem_m(problem),
        .n = problem_n(problem),
        .k = problem_k(problem),
        .slice_depth = slice_depth(kernel, types),
        .sum_type = stored_sum_type(kernel, types),
        .may_wrap = problem_may_wrap(problem),
        .earlier_multiply_adds = run->multiply_adds,
    };
    Blocks blocks = {.driver = &driver, .method = choose_method(&driver)};
    int threads = threads_for(run->threads, estimate_cycles(&driver) / CYCLES_PER_THREAD);
    blocks.scratch_bytes = round_up(blocks.method->cut(&driver, threads), CACHE_LINE);
    if (driver_cuts_k(&driver)) {
        blocks.totals_bytes =
            round_up((int64_t)driver.block_m * driver.block_n * TOTAL_BYTES, CACHE_LINE);
        blocks.scratch_bytes += blocks.totals_bytes;
    }
    blocks.down = ceil_div(driver.m, driver.block_m);
    blocks.across = ceil_div(driver.n, driver.block_n);
    const int64_t count = problem_batch(problem) * blocks.down * blocks.across;
    threads = (int)min(threads, count);

    _Alignas(CACHE_LINE) char on_stack[STACK_SCRATCH_BYTES];
    const int64_t bytes = threads * blocks.scratch_bytes;
    blocks.scratch = bytes <= STACK_SCRATCH_BYTES ? on_stack : scratch_take(bytes);
    if (!blocks.scratch)
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate scratch memory for %d threads", threads);
    multiply_blocks(&blocks, count, threads);
    if (blocks.scratch != on_stack) scratch_give_back(blocks.scratch);
    run->overflowed |= driver.overflowed;
    run->multiply_adds = driver.earlier_multiply_adds + problem_multiply_adds(problem);
    return driver.stopped ? STATUS_RAISED : STATUS_OK;
}

Status cpu_drive(const Kernel *kernel, const Problem *problem, Run *run) {
    if (!problem_scales_x(problem)) return drive(kernel, problem, run);
    return drive_with_scaled_rows(drive, kernel, problem, run);
}
