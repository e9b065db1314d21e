#include "plan/chunking/layout.h"

#include <math.h>

#include "base/stack.h"
#include "plan/algorithms/nearest.h"
#include "plan/chunking/iterator.h"
#include "plan/product.h"
#include "select/search.h"

// The outermost loop across which an input is to be kept, or -1.
static int first_kept_loop(const LoopNest *nest, Role input, Keeping keeping) {
    if (keeping == KEEP_NOTHING || !problem_reads(&nest->problem, input) || input == ROLE_OFFSETS)
        return -1;
    if (nest->is_symmetric && input != ROLE_A) return -1;
    int first = -1;
    for (int loop = inner_loop(nest); loop >= 0; loop--) {
        const bool serves_as_b = nest->is_symmetric && keeping == KEEP_ALL_SHARED;
        if (loop_shares(nest, loop, input) || (serves_as_b && loop_shares(nest, loop, ROLE_B))) {
            first = loop;
        } else if (loop_is_cut(nest, loop) && keeping == KEEP_ONE_PART) {
            break;
        }
    }
    return first;
}

OWN_FRAME static void retain_derived(LoopNest *nest, const Problem *chunk, Plan *store) {
    Plan trial;
    plan_begin_trial(&trial, store->device);
    plan_product(&trial, chunk, &nest->choice);

    const Role outer = problem_role(chunk, nest->inner == ROLE_A ? ROLE_B : ROLE_A);
    const int64_t bytes = min(trial.derived_bytes[outer], IMPOSSIBLE_SIZE);
    nest->retained = (Retained){outer, store->device_workspace_bytes, bytes, false};
    store->device_workspace_bytes += bytes;
}

OWN_FRAME static void keep_estimates(Chunking *chunking, const Problem *chunk, Plan *store) {
    LoopNest *nest = &chunking->nest;
    view_copy(&nest->estimates, &chunk->d);
    nest->estimates.type = TYPE_F64;
    plan_reserve(store, &nest->estimates, store->device, view_lay_out(&nest->estimates));
    Problem part;
    problem_copy(&part, chunk);
    estimate_into(&part, &nest->estimates, true);
    nest->estimates_choice =
        search_gpu_kernels(&part, &(Options){.backends = BACKEND_BIT(BACKEND_SIMT)}, chunking->gpu);
    nest->estimates_choice.stream_k_blocks = 0;
}

// Chooses the nest's kernel, and reserves what it keeps in `store`.
OWN_FRAME static void furnish(Chunking *chunking, Keeping keeping, Plan *store) {
    LoopNest *nest = &chunking->nest;
    int64_t *edges = &nest->chunk[outer_loop(nest)];
    if (nest->is_symmetric) edges[0] = edges[1] = min(edges[0], edges[1]);
    Problem part;
    first_box(nest, MAX_LOOPS, &part);
    const bool cuts_k = loop_is_cut(nest, k_loop(nest));
    if (nest_has_heaps(nest)) plan_reserve_heaps(store, &nest->heaps, &part.d);
    if (nest_has_estimates(nest)) keep_estimates(chunking, &part, store);
    if (cuts_k || (nest->is_symmetric && loop_is_cut(nest, outer_loop(nest)))) {
        view_copy(&nest->sums, &part.d);
        const bool would_drift = part.arithmetic.sum == TYPE_F32 &&
                                 loop_count(nest, k_loop(nest)) > MAX_VOLUNTARY_SLICES;
        const Type sum = would_drift ? TYPE_F64 : part.arithmetic.sum;
        nest->sums.type = problem_has_complex_operand(&part) ? type_complex(sum) : sum;
        plan_reserve(store, &nest->sums, store->device, view_lay_out(&nest->sums));
        accumulate_into(&part, &nest->sums, true);
    }
    nest->choice =
        search_for_chunk(&part, chunking->options, chunking->gpu, chunking->choice, cuts_k);
    // Its workspace would not shrink with the chunks.
    nest->choice.stream_k_blocks = nest->choice.fallback.stream_k_blocks = 0;
    nest->retained = (Retained){0};
    if (!cuts_k && loop_is_cut(nest, inner_loop(nest))) retain_derived(nest, &part, store);
    FOR_EACH_ROLE (input, problem_roles(&nest->problem)) {
        Kept *kept = &nest->kept[input];
        kept->first_loop = first_kept_loop(nest, input, keeping);
        kept->is_kept = kept->first_loop >= 0;
        if (!kept->is_kept) continue;
        first_box(nest, kept->first_loop, &part);
        kept->is_kept = plan_reserve_staged(store, &part, &nest->choice, input, &kept->view);
    }
}

// Only transfers give plans something to overlap with.
static int count_shares(const Chunking *chunking) {
    if (!chunking->whole->works_on_host) return 1;
    double plans = count_all_chunks(&chunking->nest);
    FOR_EACH_ROLE (input, problem_roles(chunking->problem))
        plans += chunking->nest.kept[input].is_kept;
    return (int)fmin(plans, CHUNKS_IN_FLIGHT);
}

int64_t chunking_lay_out(Chunking *chunking, Keeping keeping) {
    Plan plan; // at first it has no steps, and only counts out what outlasts a chunk
    plan_begin_trial(&plan, chunking->whole->device);
    if (chunking->stages_result && chunking->staged_result.device != HOST) {
        plan_reserve(&plan, &chunking->staged_result, plan.device,
                     view_span(&chunking->staged_result));
    }
    furnish(chunking, keeping, &plan);
    chunking->kept_bytes = plan.device_workspace_bytes;
    chunking->chunk_bytes = 0;
    chunking->depth = count_shares(chunking);
    int64_t largest = 0;
    ChunkIterator iterator;
    for (iterator_begin(&iterator, chunking, true); iterator_next(&iterator, &plan);) {
        largest = max(largest, plan.device_workspace_bytes - chunking->kept_bytes);
    }
    chunking->chunk_bytes = min(largest, IMPOSSIBLE_SIZE);
    return chunking_workspace_bytes(chunking);
}
