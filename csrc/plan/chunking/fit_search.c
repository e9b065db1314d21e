#include "plan/chunking/fit_search.h"

#include "plan/chunking/layout.h"
#include "select/host_cost.h"

enum {
    // Of the chunks in flight. Their estimates grow with queries times points, however much memory
    // there is.
    MOST_WORKSPACE = 256 << 20,
    MOST_MOVED_BYTES = 16 << 20, // of one operand, so that the first and last overlap little
    LOADS_IN_BUDGET = 4 * CHUNKS_IN_FLIGHT,
};

static bool halve(LoopNest *nest, int loop, int64_t least) {
    const int64_t before = nest->chunk[loop], half = ceil_div(before, 2);
    if (before <= least) return false;
    nest->chunk[loop] = round_up(half, half > POINTS_PER_ERROR ? POINTS_PER_ERROR : least);
    return true;
}

// The slowest axis comes first, so that a chunk's results are dense.
static bool halve_queries(LoopNest *nest) {
    for (int loop = 0; loop <= outer_loop(nest); loop++) {
        if (halve(nest, loop, 1)) return true;
    }
    return false;
}

static bool halve_points(LoopNest *nest) { return halve(nest, inner_loop(nest), POINTS_PER_ERROR); }

static double bytes_of(const View *view) { return (double)view_size(view) * type_size(view->type); }

static double moved_bytes(const View *view) { return view->device == HOST ? bytes_of(view) : 0; }

// Returns whether it has cut the chunks, for any reason but the size of their workspace.
static bool cut_for_transfers(Chunking *chunking, const Problem *chunk) {
    LoopNest *nest = &chunking->nest;
    // Queries that several chunks of points share come up in slabs.
    const double with_queries = moved_bytes(&chunk->d) + moved_bytes(&chunk->views[ROLE_INDICES]) +
                                (nest_has_heaps(nest) ? 0 : moved_bytes(&chunk->a));
    return (moved_bytes(&chunk->b) > MOST_MOVED_BYTES * (double)problem_batch(chunk) &&
            halve_points(nest)) ||
           (with_queries > MOST_MOVED_BYTES && halve_queries(nest));
}

// Each chunk makes sketches of both, so a square one wastes the least. Only fewer queries make
// their neighbours take less room.
static bool shrink(LoopNest *nest, const Problem *chunk, int64_t room) {
    const double neighbours = (double)view_size(&chunk->d) * sizeof(Neighbour);
    const bool queries_first =
        problem_batch(chunk) * problem_m(chunk) > problem_n(chunk) || 4 * neighbours > (double)room;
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

bool fit_search(Chunking *chunking, int64_t budget) {
    chunking->is_cut = false;
    if (chunking->whole->step_count == 0) return true;
    LoopNest *nest = &chunking->nest;
    begin_nest(chunking);
    chunking->load_bytes = min(budget / LOADS_IN_BUDGET, MOST_MOVED_BYTES);
    const int64_t room = min(budget, MOST_WORKSPACE);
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
            nest_has_heaps(nest) ? view_size(&chunk.d) * (int64_t)sizeof(Neighbour) : 0;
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
