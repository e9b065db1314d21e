#include "plan/chunking/iterator.h"

void walk_begin(Walk *walk, const Tiling *tiling, bool samples) {
    walk->tiling = tiling;
    walk->samples = samples;
    walk->has_ended = walk->is_estimating = false;
    walk->next_input = 0;
    walk->next_slab = walk->load.count = walk->plan_count = 0;
    walk->multiply_adds = 0;
    memset(walk->box.start, 0, sizeof walk->box.start);
    box_measure(&walk->box, &tiling->sweep);
}

// Where the next tile along `loop` starts, or 0 after the last. A K that is cut has an empty tile
// at its end, which finishes the sums.
static int64_t next_start(const Walk *walk, const Sweep *sweep, int loop) {
    const int64_t start = walk->box.start[loop], tile = sweep->tile[loop];
    const int64_t length = loop_length(sweep, loop);
    const bool is_cut_k = loop == k_loop(sweep) && loop_is_cut(sweep, loop);
    if (start + tile >= length) return is_cut_k && start < length ? length : 0;
    // The second tile shows whether all are aligned as the first is, and the last may be shorter.
    return walk->samples && start > 0 ? (length - 1) / tile * tile : start + tile;
}

static void move_on(Walk *walk, const Sweep *sweep) {
    walk->next_input = 0;
    for (int loop = k_loop(sweep); loop >= 0; loop--) {
        walk->box.start[loop] = next_start(walk, sweep, loop);
        if (walk->box.start[loop] == 0) continue;
        box_measure(&walk->box, sweep);
        return;
    }
    walk->has_ended = true;
}

static void kept_part(const Walk *walk, const Sweep *sweep, Role input, View *part) {
    view_copy(part, &sweep->kept[input].view);
    box_narrow_view(&walk->box, sweep, input, sweep->kept[input].first_loop, part);
}

// A part of a kept input is loaded for the first tile that reads it.
static void begin_load(Walk *walk, const Sweep *sweep, Role input) {
    const Kept *kept = &sweep->kept[input];
    if (!kept->is_kept) return;
    for (int loop = kept->first_loop; loop <= k_loop(sweep); loop++) {
        if (walk->box.start[loop] > 0 && loop_shares(sweep, loop, input)) return;
    }
    View to, from;
    kept_part(walk, sweep, input, &to);
    view_collapse(&to);
    view_copy(&from, &sweep->problem.views[input]);
    box_narrow_view(&walk->box, sweep, input, 0, &from);
    memcpy(from.shape, to.shape, to.rank * sizeof *to.shape);
    slabs_cut(&walk->load, &from, &to, walk->tiling->load_bytes / type_size(to.type));
    walk->next_slab = 0;
}

static void plan_next_slab(Walk *walk, const Sweep *sweep, Plan *plan) {
    View to, from;
    slabs_get(&walk->load, walk->next_slab, &from, &to);
    plan_load(plan, &sweep->problem, walk->next_input - 1, &to, &from);
    walk->next_slab = walk->samples ? walk->load.count : walk->next_slab + 1;
}

static void sums_part(const Walk *walk, const Sweep *sweep, const View *sums, View *part) {
    view_copy(part, sums);
    box_narrow_view(&walk->box, sweep, ROLE_D, k_loop(sweep), part);
}

static void plan_tile(Walk *walk, const Sweep *sweep, Plan *plan) {
    Problem tile;
    box_problem(&walk->box, sweep, &tile);
    const bool estimates = walk->is_estimating;
    walk->is_estimating = !estimates && sweep_has_estimates(sweep) && problem_k(&tile) > 0;
    if (!estimates) walk->multiply_adds += problem_multiply_adds(&tile);
    for (Role input = 0; input < problem_roles(&sweep->problem); input++) {
        if (sweep->kept[input].is_kept) kept_part(walk, sweep, input, &tile.views[input]);
    }
    Choice choice = estimates ? sweep->estimates_choice : sweep->choice;
    if (loop_is_cut(sweep, k_loop(sweep))) {
        View sums;
        sums_part(walk, sweep, estimates ? &sweep->estimates : &sweep->sums, &sums);
        if (problem_k(&tile) == 0) {
            plan_finish(plan, &tile, &choice, &sums);
            if (!sweep_has_estimates(sweep)) return;
            plan->estimate.kernel = sweep->estimates_choice.kernel;
            plan->estimate.gate = GATE_NONE;
            sums_part(walk, sweep, &sweep->estimates, &plan->estimate.sums);
            return;
        }
        const bool is_first = walk->box.start[k_loop(sweep)] == 0;
        (estimates ? estimate_into : accumulate_into)(&tile, &sums, is_first);
        choice.division.planes = divide_up(problem_k(&tile), choice.plane_depth);
    }
    problem_merge_batch_axes(&tile);
    plan->kept_terms = sweep->kept_terms;
    plan->kept_terms.are_made = walk->box.start[inner_loop(sweep)] > 0;
    plan_product(plan, &tile, &choice);
}

bool walk_next(Walk *walk, Plan *plan) {
    const Tiling *tiling = walk->tiling;
    if (walk->has_ended) return false;
    const Sweep *sweep = &tiling->sweep;
    plan_begin(plan, tiling->whole->device);
    walk->plan_count++;
    plan->device_workspace_bytes = walk_share_start(walk);
    while (walk->next_slab == walk->load.count &&
           walk->next_input < problem_roles(&sweep->problem)) {
        begin_load(walk, sweep, walk->next_input++);
    }
    if (walk->next_slab < walk->load.count) {
        plan_next_slab(walk, sweep, plan);
    } else {
        plan_tile(walk, sweep, plan);
        if (!walk->is_estimating) move_on(walk, sweep);
    }
    return true;
}
