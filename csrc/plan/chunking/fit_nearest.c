#include "plan/chunking/fit_nearest.h"

#include "plan/chunking/layout.h"
#include "select/host_cost.h"

enum { LOADS_IN_BUDGET = 4 * CHUNKS_IN_FLIGHT };

// Of the chunks in flight. Their estimates grow with queries times points, however much memory
// there is. But a chunk needs rows enough to keep the GPU busy, and to repay sorting its
// neighbours.
static int64_t most_workspace(const Problem *p) {
    const int64_t FEWEST_ROWS = 2048, OF_VALUE = 16, OF_NEIGHBOUR = 256;
    const int64_t of_row = saturating_product(problem_k(p), OF_VALUE) + OF_NEIGHBOUR;
    return max(256 << 20, saturating_product(max(view_columns(&p->d), FEWEST_ROWS), of_row));
}

// Of one operand in a chunk. The first upload and the last kernel overlap nothing.
static int64_t most_moved_bytes(const Problem *p) { return most_workspace(p) / 16; }

static bool halve(LoopNest *nest, int loop) {
    const int64_t before = nest->chunk[loop], half = ceil_div(before, 2);
    nest->chunk[loop] = half > POINTS_PER_ERROR ? round_up(half, POINTS_PER_ERROR) : half;
    return before > 1;
}

// The slowest axis comes first, so that a chunk's results are dense.
static bool halve_queries(LoopNest *nest) {
    for (int loop = 0; loop <= outer_loop(nest); loop++) {
        if (halve(nest, loop)) return true;
    }
    return false;
}

static bool halve_points(LoopNest *nest) { return halve(nest, inner_loop(nest)); }

static double moved_bytes(const View *view) {
    return view->device == HOST ? (double)view_size(view) * type_size(view->type) : 0;
}

// Returns whether it has halved the chunks, because one would move too much at once.
static bool cut_for_transfers(Chunking *chunking, const Problem *chunk) {
    LoopNest *nest = &chunking->nest;
    const double most = (double)most_moved_bytes(chunk);
    // Queries that several chunks of points share come up in slabs.
    const double with_queries = moved_bytes(&chunk->d) + moved_bytes(&chunk->views[ROLE_INDICES]) +
                                (nest_has_heaps(nest) ? 0 : moved_bytes(&chunk->a));
    return (moved_bytes(&chunk->b) > most * (double)problem_batch(chunk) && halve_points(nest)) ||
           (with_queries > most && halve_queries(nest));
}

// Each chunk makes sketches of both, so a square one wastes the least. But only fewer queries make
// their neighbours take less room, and part of a set of points saves only their rows.
static bool shrink(LoopNest *nest, const Problem *chunk, int64_t room) {
    const double share = (double)room / CHUNKS_IN_FLIGHT / 2;
    const double of_points =
        (double)problem_n(chunk) * (double)problem_k(chunk) * (type_size(chunk->b.type) + 2);
    const bool queries_first = problem_batch(chunk) * problem_m(chunk) > problem_n(chunk) ||
                               (double)view_size(&chunk->d) * sizeof(Neighbour) > share ||
                               (problem_n(chunk) <= POINTS_PER_ERROR && of_points < share);
    return (queries_first && halve_queries(nest)) || halve_points(nest) || halve_queries(nest);
}

static bool keeps_ctrl_c_waiting(const Chunking *chunking, const Problem *chunk) {
    const Choice *choice = chunking->choice;
    return chunking->whole->works_on_host &&
           predict_gpu_seconds(chunk, choice->kernel, &choice->partition, chunking->gpu) >
               LONGEST_CHUNK;
}

static void begin_nest(Chunking *chunking) {
    LoopNest *nest = &chunking->nest;
    problem_copy(&nest->problem, chunking->problem);
    nest->problem.is_chunk = true;
    nest->inner = ROLE_B;
    nest->is_symmetric = chunking->stages_result = chunking->is_cramped = false;
    for (int loop = 0; loop <= k_loop(nest); loop++) nest->chunk[loop] = loop_length(nest, loop);
}

bool fit_nearest(Chunking *chunking, int64_t budget) {
    chunking->is_cut = false;
    if (chunking->whole->step_count == 0) return true;
    LoopNest *nest = &chunking->nest;
    begin_nest(chunking);
    chunking->load_bytes = min(budget / LOADS_IN_BUDGET, most_moved_bytes(&nest->problem));
    const int64_t room = min(budget, most_workspace(&nest->problem));
    Keeping keeping = KEEP_ALL_SHARED;
    while (true) {
        Problem chunk;
        first_box(nest, MAX_LOOPS, &chunk);
        if (cut_for_transfers(chunking, &chunk)) continue;
        if (keeps_ctrl_c_waiting(chunking, &chunk) && shrink(nest, &chunk, room)) continue;
        chunking->is_cut = count_all_chunks(nest) > 1;
        const int64_t all = chunking->is_cut ? chunking_lay_out(chunking, keeping)
                                             : chunking->whole->device_workspace_bytes;
        const int64_t heaps =
            chunking->is_cut && nest_has_heaps(nest) ? view_span(&nest->heaps) : 0;
        const bool are_small =
            (chunking->is_cut ? all - chunking->kept_bytes + heaps : all) <= room;
        if (are_small && all <= budget) return true;
        if (are_small && keeping == KEEP_ALL_SHARED) {
            keeping = KEEP_ONE_PART;
        } else if (!shrink(nest, &chunk, room)) {
            return all <= budget;
        }
    }
}
