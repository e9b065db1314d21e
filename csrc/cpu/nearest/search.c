// The queries are taken a panel at a time. A task sketches and packs a block of points, which stays
// in the level 2 cache while strips of queries go by. Each strip's sums are filtered while they are
// in level 1. All threads share a query's heap, so that each gains by what the others have found.
#include "cpu/nearest/search.h"

#include "cpu/nearest/rows.h"
#include "cpu/pack.h"
#include "cpu/scratch.h"
#include "host/tasks.h"

enum {
    PANEL_BYTES = 16 << 20,
    BLOCK_BYTES = 256 << 10,
    MOST_BLOCK_POINTS = 1024,
    MOST_TASK_QUERIES = 170 * TILE_ROWS,
    FEWEST_TASK_QUERIES = 8 * TILE_ROWS,
    TASKS_OF_THREAD = 4,
    WORK_OF_THREAD = 1 << 18, // in multiply-adds, that repay calling on one
};

typedef struct {
    QueryBounds bounds;
    atomic_flag is_locked; // its heap
    // Its farthest neighbour's score, and that Bar's end. Stale ones only let more points through.
    _Atomic double farthest;
    _Atomic int64_t end;
} Query;

// One thread's memory.
typedef struct {
    double *query, *point;
    float *sketches, *panels, *adjustments, *sums;
} Seat;

typedef struct {
    const Kernel *kernel;
    Run *run;
    SearchRows rows;
    int64_t neighbours, points;
    bool filters; // if not, every point gets its exact score
    int64_t block_points, blocks, block_step, panel_queries, task_queries;
    int64_t panel_floats; // of one tile's points
    char *seats;
    int64_t seat_bytes;
    atomic_int_fast64_t scores_done;

    // The panel.
    int64_t first_query, query_count;
    Query *queries;
    float *sketches;
    Neighbour *heaps;
} Search;

// Takes the next part of a piece of memory, or only counts it out if that has no address.
static void *take(char *start, int64_t *used, int64_t count, int64_t size) {
    const int64_t offset = *used;
    *used += round_up(saturating_product(count, size), CACHE_LINE);
    return start ? start + offset : NULL;
}

static Seat lay_out_seat(const Search *search, char *start, int64_t *bytes) {
    const int64_t width = search->rows.width, tile = search->kernel->tile_n;
    const int64_t points = search->filters ? search->block_points : 0;
    Seat seat;
    *bytes = 0;
    seat.query = take(start, bytes, width, sizeof(double));
    seat.point = take(start, bytes, width, sizeof(double));
    seat.sketches = take(start, bytes, min(points, tile) * width, sizeof(float));
    seat.panels = take(start, bytes, points / tile * search->panel_floats, sizeof(float));
    seat.adjustments = take(start, bytes, points, sizeof(float));
    seat.sums = take(start, bytes, points * TILE_ROWS, sizeof(float));
    return seat;
}

static Seat seat_of(const Search *search, int number) {
    int64_t bytes = 0;
    return lay_out_seat(search, search->seats + number * search->seat_bytes, &bytes);
}

// Of a task that takes whole rows, or whole heaps.
static int64_t queries_of_task(const Search *search) {
    return ceil_div(TASK_ELEMENTS, search->rows.width + 16 * search->neighbours);
}

static void open_queries(void *context, int64_t task, int seat_number) {
    Search *search = context;
    const SearchRows *rows = &search->rows;
    const Seat seat = seat_of(search, seat_number);
    const int64_t each = queries_of_task(search);
    for (int64_t i = task * each; i < min((task + 1) * each, search->query_count); i++) {
        Query *query = &search->queries[i];
        *query = (Query){{.ceiling = INFINITY}, ATOMIC_FLAG_INIT, NAN, INT64_MAX};
        for (int64_t j = 0; j < search->neighbours; j++)
            search->heaps[i * search->neighbours + j] = nobody();
        if (!search->filters) continue;
        load_row(rows, ROLE_A, search->first_query + i, seat.query);
        const RowSums sums =
            sketch_row(rows, ROLE_A, seat.query, search->sketches + i * rows->width);
        query->bounds = describe_query(&rows->filter, sums, rows->scales);
    }
}

static void close_queries(void *context, int64_t task, int seat_number) {
    (void)seat_number;
    const Search *search = context;
    const Problem *p = search->rows.problem;
    const int64_t each = queries_of_task(search), count = search->neighbours;
    for (int64_t i = task * each; i < min((task + 1) * each, search->query_count); i++) {
        Neighbour *heap = search->heaps + i * count;
        heap_sort(heap, count);
        const int64_t first = (search->first_query + i) * count; // the outputs are new, so dense
        for (int64_t j = 0; j < count; j++) {
            const double value = value_of_score(search->rows.filter.metric, heap[j].score);
            ((int64_t *)p->views[ROLE_INDICES].data)[first + j] = heap[j].index;
            if (p->d.type == TYPE_F64) ((double *)p->d.data)[first + j] = value;
            if (p->d.type == TYPE_F32) ((float *)p->d.data)[first + j] = (float)value;
        }
    }
}

typedef struct {
    int64_t first, count;
    PointError error; // the largest
} PointBlock;

static void pack_points(const Search *search, const Seat *seat, PointBlock *block) {
    const SearchRows *rows = &search->rows;
    const int tile = search->kernel->tile_n;
    const View floats = {.type = TYPE_F32};
    const Operand sketches = {
        &floats, rows->width * (int64_t)sizeof(float), sizeof(float), TYPE_F32, TYPE_F32, 1, NULL};
    for (int64_t first = 0; first < block->count; first += tile) {
        const int count = (int)min(tile, block->count - first);
        for (int i = 0; i < count; i++) {
            load_row(rows, ROLE_B, block->first + first + i, seat->point);
            const RowSums sums =
                sketch_row(rows, ROLE_B, seat->point, seat->sketches + i * rows->width);
            PointError error;
            seat->adjustments[first + i] =
                describe_point(&rows->filter, sums, rows->scales, &error);
            block->error = larger_error(block->error, error);
        }
        float *panel = seat->panels + first / tile * search->panel_floats;
        for (int64_t k = 0; k < rows->width; k += STEP_WORDS) {
            pack_panels(&sketches, (char *)(panel + k * tile), 0, tile,
                        (char *)(seat->sketches + k), count, (int)min(STEP_WORDS, rows->width - k));
        }
    }
}

static void multiply_strip(const Search *search, const Seat *seat, const PointBlock *block,
                           int64_t first_query, int queries) {
    const int64_t width = search->rows.width, columns = search->kernel->tile_n;
    MicroTile tile = {.a_row_stride = width * (int64_t)sizeof(float),
                      .a_word_stride = sizeof(float),
                      .b_word_stride = columns * (int64_t)sizeof(float),
                      .sums_stride = search->block_points * (int64_t)sizeof(float),
                      .rows = queries,
                      .a_type = TYPE_F32,
                      .b_type = TYPE_F32};
    for (int64_t k = 0; k < width; k += STEP_WORDS) {
        tile.a = (const char *)(search->sketches + first_query * width + k);
        tile.words = (int)min(STEP_WORDS, width - k);
        tile.adds = k > 0;
        for (int64_t first = 0; first < block->count; first += columns) {
            tile.b =
                (const char *)(seat->panels + first / columns * search->panel_floats + k * columns);
            tile.sums = (char *)(seat->sums + first);
            tile.spare_columns = (int)max(first + columns - block->count, 0);
            search->kernel->cpu.multiply_tile(&tile);
        }
    }
}

// The seat has the query's row, and the point's.
static void offer(const Search *search, const Seat *seat, int64_t number, int64_t point) {
    const Metric metric = search->rows.filter.metric;
    const Neighbour found = {exact_score(&search->rows, metric, seat->query, seat->point), point};
    Query *query = &search->queries[number];
    if (found.score < query->farthest) return;
    Neighbour *heap = search->heaps + number * search->neighbours;
    while (atomic_flag_test_and_set_explicit(&query->is_locked, memory_order_acquire))
        sched_yield();
    heap_offer(heap, search->neighbours, found);
    const Bar bar = bar_of(&search->rows.filter, &query->bounds, heap[0]);
    atomic_store_explicit(&query->farthest, heap[0].score, memory_order_relaxed);
    atomic_store_explicit(&query->end, bar.end, memory_order_relaxed);
    atomic_flag_clear_explicit(&query->is_locked, memory_order_release);
}

// It leaves out NaNs.
static int count_reaching(const float *estimates, int64_t count, float least) {
    int reaching = 0;
    for (int64_t i = 0; i < count; i++) reaching += estimates[i] >= least;
    return reaching;
}

// The least of the best estimates of so many sets of points.
static float floor_of(const float *estimates, int64_t count, int64_t sets) {
    float floor = INFINITY;
    for (int64_t set = 0; set < sets; set++) {
        float best = -INFINITY;
        for (int64_t i = set; i < count; i += sets)
            best = estimates[i] > best ? estimates[i] : best;
        floor = fminf(floor, best);
    }
    return floor;
}

// That a point of the block needs to beat a neighbour with that score. If it is not finite, even a
// point with no estimate may.
static float least_estimate(const Search *search, const Query *query, const PointBlock *block,
                            double farthest) {
    const Bar bar = bar_of(&search->rows.filter, &query->bounds, (Neighbour){farthest, 0});
    return bar.threshold - margin_of(&bar, block->error);
}

static void filter_points(const Search *search, const Seat *seat, const PointBlock *block,
                          int64_t number, float *restrict estimates) {
    const Query *query = &search->queries[number];
    if (block->first >= query->end) return;
    for (int64_t i = 0; i < block->count; i++) estimates[i] += seat->adjustments[i];
    float least = least_estimate(search, query, block, query->farthest);
    const int reaching = count_reaching(estimates, block->count, least);
    if (reaching == 0 && least > -INFINITY) return;
    if (reaching > search->neighbours) {
        const Bar of_any = bar_of(&search->rows.filter, &query->bounds, nobody());
        const float floor = floor_of(estimates, block->count, search->neighbours);
        least = fmaxf(least, floor - 2 * margin_of(&of_any, block->error));
    }

    load_row(&search->rows, ROLE_A, search->first_query + number, seat->query);
    for (int64_t i = 0; i < block->count && block->first + i < query->end; i++) {
        if (least > -INFINITY && !(estimates[i] >= least)) continue;
        load_row(&search->rows, ROLE_B, block->first + i, seat->point);
        offer(search, seat, number, block->first + i);
        least = fmaxf(least, least_estimate(search, query, block, query->farthest));
    }
}

static void score_every_point(const Search *search, const Seat *seat, const PointBlock *block,
                              int64_t first_query, int64_t queries) {
    for (int64_t number = first_query; number < first_query + queries; number++) {
        load_row(&search->rows, ROLE_A, search->first_query + number, seat->query);
        for (int64_t point = block->first; point < block->first + block->count; point++) {
            load_row(&search->rows, ROLE_B, point, seat->point);
            offer(search, seat, number, point);
        }
    }
}

static void search_block(void *context, int64_t task, int seat_number) {
    Search *search = context;
    const Seat seat = seat_of(search, seat_number);
    const int64_t shares = ceil_div(search->query_count, search->task_queries);
    const int64_t first_query = task % shares * search->task_queries,
                  queries = min(search->task_queries, search->query_count - first_query);
    const int64_t number =
        (int64_t)((__int128)(task / shares) * search->block_step % search->blocks);
    PointBlock block = {.first = number * search->block_points};
    block.count = min(search->block_points, search->points - block.first);
    if (search->filters) {
        pack_points(search, &seat, &block);
        // Each thread starts at another strip, and so finds the others' thresholds at the rest.
        const int64_t strips = ceil_div(queries, TILE_ROWS), start = seat_number * 37;
        for (int64_t strip = start; strip < start + strips; strip++) {
            const int64_t first = strip % strips * TILE_ROWS;
            const int count = (int)min(TILE_ROWS, queries - first);
            multiply_strip(search, &seat, &block, first_query + first, count);
            for (int i = 0; i < count; i++)
                filter_points(search, &seat, &block, first_query + first + i,
                              seat.sums + i * search->block_points);
        }
    } else {
        score_every_point(search, &seat, &block, first_query, queries);
    }
    const int64_t scores = queries * block.count,
                  done = atomic_fetch_add(&search->scores_done, scores) + scores;
    if (seat_number == 0)
        search->run->multiply_adds = (double)done * (double)problem_k(search->rows.problem);
}

static int64_t greatest_common_divisor(int64_t x, int64_t y) {
    while (y > 0) {
        const int64_t rest = x % y;
        x = y;
        y = rest;
    }
    return x;
}

// Of points in order, each block would replace all that the last had found. So the blocks go by in
// steps of about the golden ratio, which reach each of them once.
static int64_t scattering_step(int64_t blocks) {
    int64_t step = (int64_t)(0.618 * (double)blocks);
    while (greatest_common_divisor(blocks, step) != 1) step++;
    return step;
}

// Returns how many threads should share the work.
static int cut_into_tasks(Search *search, int64_t all_queries, int most_threads) {
    const int64_t FEWEST_FILTERED = 3, DEEPEST_PADDED = 1 << 16, FEWEST_IN_PANEL = 512;
    const int64_t width = search->rows.width, tile = search->kernel->tile_n;
    const int64_t row_bytes = max(width, 1) * (int64_t)sizeof(float);
    // A point's sketch costs about two exact scores, and a tile of them may be mostly padding.
    search->filters = all_queries >= FEWEST_FILTERED && width > 0 &&
                      (search->points >= tile || width <= DEEPEST_PADDED);
    search->panel_floats = (width + PANEL_SLACK) * tile;
    search->block_points = round_up(
        min(min(max(BLOCK_BYTES / row_bytes, 1), MOST_BLOCK_POINTS), search->points), tile);
    search->blocks = ceil_div(search->points, search->block_points);
    search->block_step = scattering_step(search->blocks);
    const int64_t by_sketches =
                      max(PANEL_BYTES / (row_bytes + (int64_t)sizeof(Query)), FEWEST_IN_PANEL),
                  by_heaps = max(PANEL_BYTES / (int64_t)sizeof(Neighbour) / search->neighbours, 1);
    search->panel_queries = min(min(by_sketches, by_heaps), all_queries);

    const int64_t work =
        saturating_product(saturating_product(all_queries, search->points), width + RUN_LENGTH);
    const int threads = threads_for(most_threads, work / WORK_OF_THREAD);
    const int64_t shares =
        threads > 1 ? ceil_div(TASKS_OF_THREAD * (int64_t)threads, search->blocks) : 1;
    const int64_t share = round_up(ceil_div(search->panel_queries, shares), TILE_ROWS);
    search->task_queries = min(max(share, FEWEST_TASK_QUERIES), MOST_TASK_QUERIES);
    return threads;
}

// Returns its bytes. `samples` is for find_centre.
static int64_t lay_out(Search *search, char *start, int threads, double **samples) {
    const int64_t queries = search->panel_queries, width = search->filters ? search->rows.width : 0;
    int64_t bytes = 0;
    lay_out_seat(search, NULL, &search->seat_bytes);
    search->seats = take(start, &bytes, threads, search->seat_bytes);
    search->queries = take(start, &bytes, queries, sizeof(Query));
    search->sketches = take(start, &bytes, queries * width, sizeof(float));
    search->heaps = take(start, &bytes, queries * search->neighbours, sizeof(Neighbour));
    for (Role role = ROLE_A; role <= ROLE_B; role++)
        search->rows.centres[role] = take(start, &bytes, width, sizeof(double));
    search->rows.origin = take(start, &bytes, width, sizeof(double));
    *samples = take(start, &bytes, CENTRE_SAMPLES * width, sizeof(double));
    return bytes;
}

static Status search_panels(Search *search, int64_t all_queries) {
    Run *run = search->run;
    for (int64_t first = 0; first < all_queries; first += search->panel_queries) {
        search->first_query = first;
        search->query_count = min(search->panel_queries, all_queries - first);
        const int64_t of_queries = ceil_div(search->query_count, queries_of_task(search));
        TRY(run_tasks(run, of_queries, open_queries, search));
        TRY(run_tasks(run, search->blocks * ceil_div(search->query_count, search->task_queries),
                      search_block, search));
        TRY(run_tasks(run, of_queries, close_queries, search));
    }
    return STATUS_OK;
}

Status cpu_nearest(const Kernel *kernel, const Problem *problem, Run *run) {
    const int64_t depth = problem_k(problem), queries = problem_batch(problem) * problem_m(problem);
    // A step's products are added in turn, and then the steps.
    const int64_t additions = min(depth, STEP_WORDS) + depth / STEP_WORDS;
    const double of_sum = 0x1p-23 * (double)additions;
    Search search = {
        .kernel = kernel,
        .run = run,
        .rows = {problem,
                 filter_for(problem->epilogue.reduction.metric, TYPE_F32, true, depth, of_sum),
                 .width = round_up(depth, RUN_LENGTH)},
        .neighbours = view_columns(&problem->d),
        .points = problem_n(problem),
    };
    run->threads = cut_into_tasks(&search, queries, run->threads);
    double *samples = NULL;
    char *scratch = scratch_take(lay_out(&search, NULL, run->threads, &samples));
    if (!scratch) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate scratch memory for %d threads",
                    run->threads);
    }
    lay_out(&search, scratch, run->threads, &samples);
    if (search.filters) {
        memset(search.rows.origin, 0, search.rows.width * sizeof(double));
        find_centre(&search.rows, ROLE_A, queries, samples);
        find_centre(&search.rows, ROLE_B, search.points, samples);
    }
    const Status status = search_panels(&search, queries);
    scratch_give_back(scratch);
    return status;
}
