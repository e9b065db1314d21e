// Chooses a method, and shares its blocks among the threads.
#include <math.h>

#include "base/integers.h"
#include "cpu/layers/layers.h"
#include "cpu/methods/methods.h"
#include "cpu/nearest/search.h"
#include "cpu/scratch.h"
#include "cpu/split_k.h"
#include "host/thread_pool.h"

enum {
    CYCLES_PER_THREAD = 20000, // that repay calling on one
    CYCLES_PER_TASK = 10000,   // that repay taking one
    MOST_RANGES = 32,
    STACK_SCRATCH_BYTES = 24 << 10,
    EXACT_BYTE_PRODUCTS = 1 << 15, // that never wrap in int32
};

typedef struct {
    Job job;
    Driver *driver;
    const Method *method;
    int64_t down, across, count;
    int64_t per_task, tasks;
    int ranges;
    atomic_int_fast64_t taken[MOST_RANGES];
    char *scratch;
    int64_t scratch_bytes, totals_bytes; // for each seat, whose scratch ends with its totals
    char *shared_totals;                 // of all shares, if there are several
} Blocks;

static void multiply_block(const Blocks *blocks, int64_t index, int seat) {
    Driver *driver = blocks->driver;
    const int64_t column = take_digit(&index, blocks->across) * driver->block_n;
    const int64_t row = take_digit(&index, blocks->down) * driver->block_m;
    if (driver->mirrors && column + driver->block_n <= row) return;
    const int64_t share = take_digit(&index, driver->shares);
    Block block = driver_block_at(driver, index, row, column);
    block.scratch = blocks->scratch + seat * blocks->scratch_bytes;
    block.seat = seat;
    int64_t left = driver->k;
    if (driver->shares > 1) {
        left = split_k_narrow(driver, &block, blocks->shared_totals, index, share);
        if (left == 0) return;
    } else if (driver_has_totals(driver)) {
        block.totals = block.scratch + blocks->scratch_bytes - blocks->totals_bytes;
        block.totals_pitch = (int64_t)driver->block_n * driver->b.parts * TOTAL_BYTES;
        memset(block.totals, 0, blocks->totals_bytes);
    }
    do {
        block.depth = min(left, driver->slice_depth);
        left -= block.depth;
        block.is_last_slice = left == 0 && driver->shares == 1;
        blocks->method->multiply(driver, &block);
        if (left == 0) return;
        block.first_k += block.depth;
        block.a += block.depth * driver->a.k_stride;
        block.b += block.depth * driver->b.k_stride;
    } while (!driver->stopped);
}

static void multiply_task(const Blocks *blocks, int64_t task, int seat) {
    const int64_t end = min((task + 1) * blocks->per_task, blocks->count);
    for (int64_t index = task * blocks->per_task; index < end; index++)
        multiply_block(blocks, index, seat);
}

// A thread empties its own range of the tasks before it helps with the others. So when a product is
// repeated, each finds its part of the operands in its own caches.
static void take_task(void *context, int64_t index, int seat) {
    (void)index;
    Blocks *blocks = context;
    const int64_t each = ceil_div(blocks->tasks, blocks->ranges);
    for (int range = seat % blocks->ranges;; range = (range + 1) % blocks->ranges) {
        const int64_t length = min(each, blocks->tasks - range * each);
        if (blocks->taken[range] >= length) continue;
        const int64_t task = blocks->taken[range]++;
        if (task >= length) continue;
        multiply_task(blocks, range * each + task, seat);
        return;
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

static Operand describe_operand(const Kernel *kernel, const Problem *problem, Role role) {
    const View *view = &problem->views[role];
    const int across = role == ROLE_A ? row_axis(view) : column_axis(view),
              along = role == ROLE_A ? column_axis(view) : row_axis(view);
    const Type value = arithmetic_operand(&problem->arithmetic, role),
               packed = kernel_input_type(kernel, value);
    const bool is_complex = type_is_complex(view->type);
    if (role == ROLE_B && problem->groups)
        return (Operand){view, problem_k(problem), 1, value, packed, 1, problem};
    return (Operand){view,
                     view->shape[across] > 1 ? view->strides[across] : 0,
                     view->strides[along],
                     is_complex ? type_complex(value) : value,
                     is_complex ? type_complex(packed) : packed,
                     is_complex ? 2 : 1,
                     NULL};
}

static const Method *choose_method(Driver *driver) {
    static const Method *const METHODS[] = {&WEIGHT_ONLY_DOTS, &SMALL, &DOT, &THIN,
                                            &BLOCKED}; // the last takes all
    const Method *const *method = METHODS;
    while (!(*method)->takes(driver)) method++;
    return *method;
}

// Each element of an operand or the result costs about a quarter of a cycle, besides its products.
static int64_t estimate_cycles(const Driver *driver) {
    const double m = (double)driver->m * driver->a.parts, n = (double)driver->n * driver->b.parts,
                 k = (double)driver->k;
    const double each = m * n * k / (driver->kernel->rate + 1) + (m * k + k * n + m * n) / 4 + 20;
    const double cycles = each * (double)problem_batch(driver->problem);
    return cycles < (double)IMPOSSIBLE_SIZE ? (int64_t)cycles : IMPOSSIBLE_SIZE;
}

static void multiply_blocks(Blocks *blocks, int threads) {
    Driver *driver = blocks->driver;
    Job *job = &blocks->job;
    const int64_t tasks = blocks->tasks = ceil_div(blocks->count, blocks->per_task);
    if (tasks == 1) {
        multiply_task(blocks, 0, 0);
        return;
    }
    blocks->ranges = (int)min(threads, MOST_RANGES);
    const double each = problem_multiply_adds(driver->problem) / (double)tasks;
    job_open(job, threads, take_task, blocks);
    job_add(job, tasks);
    while (!driver->stopped && job_work(job)) {
        // This covers for steps that were too small to be counted.
        driver->run->multiply_adds =
            fmax(driver->run->multiply_adds,
                 driver->earlier_multiply_adds + each * (double)(job->next_index - threads));
        driver_check_in(driver);
    }
    job_abandon(job);
    while (!job_wait_briefly(job)) driver_check_in(driver);
    job_close(job);
}

// Returns how many threads should take them.
static int cut_into_blocks(Blocks *blocks) {
    Driver *driver = blocks->driver;
    const int64_t cycles = estimate_cycles(driver);
    const int threads = threads_for(driver->run->threads, cycles / CYCLES_PER_THREAD);
    blocks->scratch_bytes = round_up(blocks->method->cut(driver, threads), CACHE_LINE);
    if (driver->shares == 1 && driver_has_totals(driver)) {
        const int64_t sums =
            (int64_t)driver->block_m * driver->a.parts * driver->block_n * driver->b.parts;
        blocks->totals_bytes = round_up(sums * TOTAL_BYTES, CACHE_LINE);
        blocks->scratch_bytes += blocks->totals_bytes;
    }
    blocks->down = ceil_div(driver->m, driver->block_m);
    blocks->across = ceil_div(driver->n, driver->block_n);
    blocks->count = driver_count_runs(driver) * driver->shares * blocks->down * blocks->across;
    blocks->per_task = max(CYCLES_PER_TASK / (cycles / blocks->count + 1), 1);
    return (int)min(threads, blocks->count);
}

static Status drive(const Kernel *kernel, const Problem *problem, Run *run) {
    Driver driver = {
        .kernel = kernel,
        .problem = problem,
        .run = run,
        .a = describe_operand(kernel, problem, ROLE_A),
        .b = describe_operand(kernel, problem, ROLE_B),
        .m = problem_m(problem),
        .n = problem_n(problem),
        .k = problem_k(problem),
        .slice_depth = slice_depth(kernel, &problem->arithmetic),
        .sum_type = stored_sum_type(kernel, &problem->arithmetic),
        .may_wrap = problem_may_wrap(problem),
        .block_matrices = 1,
        .earlier_multiply_adds = run->multiply_adds,
    };
    driver.shares = split_k_count_shares(&driver);
    Blocks blocks = {.driver = &driver, .method = choose_method(&driver)};
    const int threads = cut_into_blocks(&blocks);

    _Alignas(CACHE_LINE) char on_stack[STACK_SCRATCH_BYTES];
    const int64_t own_bytes = threads * blocks.scratch_bytes, shared_bytes = split_k_bytes(&driver);
    blocks.scratch = own_bytes + shared_bytes <= STACK_SCRATCH_BYTES
                         ? on_stack
                         : scratch_take(own_bytes + shared_bytes);
    if (!blocks.scratch)
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate scratch memory for %d threads", threads);
    blocks.shared_totals = memset(blocks.scratch + own_bytes, 0, shared_bytes);
    multiply_blocks(&blocks, threads);
    if (driver.shares > 1 && !driver.stopped) split_k_finish(&driver, blocks.shared_totals);
    if (blocks.scratch != on_stack) scratch_give_back(blocks.scratch);
    run->overflowed |= driver.overflowed;
    run->multiply_adds = driver.earlier_multiply_adds + problem_multiply_adds(problem);
    return driver.stopped ? STATUS_RAISED : STATUS_OK;
}

Status cpu_drive(const Kernel *kernel, const Problem *problem, Run *run) {
    if (problem_is_nearest(problem)) return cpu_nearest(kernel, problem, run);
    if (problem_is_grouped(problem)) return drive_each_expert(cpu_drive, kernel, problem, run);
    if (problem_scales_x(problem)) return drive_with_scaled_rows(cpu_drive, kernel, problem, run);
    if (problem_has_gate(problem)) return drive_gate_first(cpu_drive, kernel, problem, run);
    return drive(kernel, problem, run);
}
