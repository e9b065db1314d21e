#include "plan/chunking/iterator.h"

#include "plan/product.h"

void iterator_begin(ChunkIterator *iterator, const Chunking *chunking, bool samples) {
    iterator->chunking = chunking;
    iterator->samples = samples;
    iterator->has_ended = iterator->is_repeating = false;
    iterator->unloaded = problem_roles(&iterator->chunking->nest.problem);
    iterator->next_slab = iterator->load.count = iterator->plan_count = iterator->chunk_count = 0;
    iterator->multiply_adds = 0;
    memset(iterator->box.start, 0, sizeof iterator->box.start);
    box_measure(&iterator->box, &chunking->nest);
}

// If so, the box's last chunk of K is an empty one, which finishes them.
static bool keeps_sums(const Box *box, const LoopNest *nest) {
    return loop_is_cut(nest, k_loop(nest)) || box_has_mirror_image(box, nest);
}

// Where the next chunk along `loop` starts, or 0 after the last.
static int64_t next_start(const ChunkIterator *iterator, const LoopNest *nest, int loop) {
    const Box *box = &iterator->box;
    const int64_t start = box->start[loop], chunk = nest->chunk[loop];
    const bool ends_at_diagonal = nest->is_symmetric && loop == inner_loop(nest);
    const int64_t length =
        ends_at_diagonal ? box->start[outer_loop(nest)] + 1 : loop_length(nest, loop);
    const bool has_empty_end = loop == k_loop(nest) && keeps_sums(box, nest);
    if (start + chunk >= length) return has_empty_end && start < length ? length : 0;
    // The second chunk shows whether all are aligned as the first is, and the last may be shorter.
    return iterator->samples && start > 0 ? (length - 1) / chunk * chunk : start + chunk;
}

static void move_on(ChunkIterator *iterator, const LoopNest *nest) {
    iterator->unloaded = problem_roles(&iterator->chunking->nest.problem);
    for (int loop = k_loop(nest); loop >= 0; loop--) {
        iterator->box.start[loop] = next_start(iterator, nest, loop);
        if (iterator->box.start[loop] == 0) continue;
        box_measure(&iterator->box, nest);
        return;
    }
    iterator->has_ended = true;
}

static void kept_part(const Box *box, const LoopNest *nest, Role input, View *part) {
    view_copy(part, &nest->kept[input].view);
    box_narrow_view(box, nest, input, nest->kept[input].first_loop, part);
}

// A part of a kept input is loaded for the first chunk that reads it.
static void begin_load(ChunkIterator *iterator, const LoopNest *nest, Role input) {
    const Kept *kept = &nest->kept[input];
    if (!kept->is_kept || iterator->box.start[k_loop(nest)] > 0) return;
    for (int loop = kept->first_loop; loop <= k_loop(nest); loop++) {
        if (iterator->box.start[loop] > 0 && loop_shares(nest, loop, input)) return;
    }
    View to, from;
    kept_part(&iterator->box, nest, input, &to);
    view_collapse(&to);
    view_copy(&from, &nest->problem.views[input]);
    box_narrow_view(&iterator->box, nest, input, 0, &from);
    memcpy(from.shape, to.shape, to.rank * sizeof *to.shape);
    slabs_cut(&iterator->load, &from, &to, iterator->chunking->load_bytes / type_size(to.type));
    iterator->next_slab = 0;
}

static void plan_next_slab(ChunkIterator *iterator, const LoopNest *nest, Plan *plan) {
    View to, from;
    slabs_get(&iterator->load, iterator->next_slab, &from, &to);
    plan_load(plan, &nest->problem, iterator->loading, &to, &from);
    iterator->next_slab = iterator->samples ? iterator->load.count : iterator->next_slab + 1;
}

static void sums_part(const ChunkIterator *iterator, const LoopNest *nest, const View *sums,
                      View *part) {
    view_copy(part, sums);
    box_narrow_view(&iterator->box, nest, ROLE_D, k_loop(nest), part);
}

static void describe_chunk(const Box *box, const LoopNest *nest, Problem *chunk) {
    box_problem(box, nest, chunk);
    FOR_EACH_ROLE (input, problem_roles(&nest->problem)) {
        if (nest->kept[input].is_kept) kept_part(box, nest, input, &chunk->views[input]);
    }
    const Kept *x = &nest->kept[ROLE_A];
    if (!nest->is_symmetric || !x->is_kept) return;
    if (box_has_mirror_image(box, nest) && x->first_loop > outer_loop(nest)) return;
    Box mirrored = *box;
    box_mirror(&mirrored, nest);
    kept_part(&mirrored, nest, ROLE_A, &chunk->b);
    view_swap_axes(&chunk->b, row_axis(&chunk->b), column_axis(&chunk->b));
}

static void plan_finishing(ChunkIterator *iterator, const LoopNest *nest, Plan *plan) {
    PartialSums sums = {.slices = 1}, estimates = {.slices = 1};
    sums_part(iterator, nest, &nest->sums, &sums.view);
    if (nest_has_estimates(nest)) sums_part(iterator, nest, &nest->estimates, &estimates.view);
    Box box = iterator->box;
    if (iterator->is_repeating) {
        box_mirror(&box, nest);
        view_swap_axes(&sums.view, row_axis(&sums.view), column_axis(&sums.view));
    }
    iterator->is_repeating = !iterator->is_repeating && box_has_mirror_image(&box, nest);
    Problem chunk;
    describe_chunk(&box, nest, &chunk);
    plan_finish(plan, &chunk, &sums, nest_has_estimates(nest) ? &estimates : NULL);
}

static void plan_multiplying(ChunkIterator *iterator, const LoopNest *nest, Plan *plan) {
    const Box *box = &iterator->box;
    Problem chunk;
    describe_chunk(box, nest, &chunk);
    const bool estimates = iterator->is_repeating;
    iterator->is_repeating = !estimates && nest_has_estimates(nest);
    if (!estimates)
        iterator->multiply_adds +=
            problem_multiply_adds(&chunk) * (1 + box_has_mirror_image(box, nest));
    Choice choice = estimates ? nest->estimates_choice : nest->choice;
    if (keeps_sums(box, nest)) {
        View sums;
        sums_part(iterator, nest, estimates ? &nest->estimates : &nest->sums, &sums);
        (estimates ? estimate_into : accumulate_into)(&chunk, &sums, box->start[k_loop(nest)] == 0);
        choice.partition.slices = ceil_div(problem_k(&chunk), choice.slice_depth);
    }
    if (nest_has_heaps(nest)) {
        View heaps;
        sums_part(iterator, nest, &nest->heaps, &heaps);
        continue_from_heaps(&chunk, &heaps, box->start[inner_loop(nest)],
                            problem_n(&nest->problem));
    }
    problem_merge_batch_axes(&chunk);
    plan->retained = nest->retained;
    plan->retained.is_filled = box->start[inner_loop(nest)] > 0;
    plan_product(plan, &chunk, &choice);
}

bool iterator_next(ChunkIterator *iterator, Plan *plan) {
    const Chunking *chunking = iterator->chunking;
    if (iterator->has_ended) return false;
    const LoopNest *nest = &chunking->nest;
    plan_clear(plan);
    iterator->plan_count++;
    plan->device_workspace_bytes = iterator_share_start(iterator);
    while (iterator->next_slab == iterator->load.count && iterator->unloaded) {
        iterator->loading = (Role)__builtin_ctz(iterator->unloaded);
        iterator->unloaded &= ~ROLE_BIT(iterator->loading);
        begin_load(iterator, nest, iterator->loading);
    }
    if (iterator->next_slab < iterator->load.count) {
        plan_next_slab(iterator, nest, plan);
    } else {
        const Box *box = &iterator->box;
        const bool finishes = keeps_sums(box, nest) && box->length[k_loop(nest)] == 0;
        (finishes ? plan_finishing : plan_multiplying)(iterator, nest, plan);
        iterator->chunk_count++;
        if (!iterator->is_repeating) move_on(iterator, nest);
    }
    return true;
}
