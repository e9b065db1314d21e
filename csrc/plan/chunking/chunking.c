// Chooses the tiles: first for speed, and then smaller ones until they fit.
#include "plan/chunking/chunking.h"

#include <math.h>

#include "plan/chunking/iterator.h"
#include "select/host_cost.h"
#include "select/search.h"

enum {
    FULL_EDGE = 128,   // of a tile whose kernel wastes nothing
    LEAST_EDGE = 16,   // that keeps a tile of bytes aligned
    FULL_DEPTH = 1024, // of K, beside which a pass over the sums costs little
    MOST_LOAD_BYTES = 8 << 20,
    TILES_SHARE = 4, // the plans' own workspaces should take one part in this many of the budget
};

typedef enum {
    KEEP_NOTHING,
    KEEP_ONE_PART,   // of an input, for as long as tile after tile reads it
    KEEP_ALL_SHARED, // so that nothing is brought twice
} Keeping;

// In seconds. Ctrl-C waits for the tiles in flight.
static const double LONGEST_TILE = 8e-3;

static double kernel_seconds(const Tiling *tiling, const Problem *part, const Choice *choice) {
    return predict_gpu_seconds(part, tiling->whole->choice.kernel, &choice->division, tiling->gpu);
}

static double seconds_after_uploads(const Tiling *tiling) {
    return kernel_seconds(tiling, tiling->problem, &tiling->whole->choice) +
           predict_download_seconds(&tiling->problem->d, tiling->gpu);
}

static double seconds_if_whole(const Tiling *tiling) {
    double seconds = seconds_after_uploads(tiling);
    for (Role input = 0; input <= ROLE_C; input++)
        seconds += predict_upload_seconds(&tiling->problem->views[input], tiling->gpu);
    return seconds;
}

// The last tile's kernel and download overlap nothing, so tiles should be many; but each has a
// cost.
static int64_t count_tiles(const Tiling *tiling) {
    const double EACH_TILE = 12e-6, MOST_FOR_OVERLAP = 32;
    const double for_overlap =
        fmin(round(sqrt(seconds_after_uploads(tiling) / EACH_TILE)), MOST_FOR_OVERLAP);
    const double for_stopping = ceil(seconds_if_whole(tiling) / LONGEST_TILE);
    return (int64_t)fmin(fmax(for_overlap, for_stopping), INT32_MAX);
}

// Into even tiles: `count` of them, or as many as the unit allows.
static void cut_loop(Sweep *sweep, int loop, int64_t count, int64_t unit) {
    const int64_t length = loop_length(sweep, loop);
    sweep->tile[loop] = smaller(length, round_up(divide_up(length, count), unit));
}

// Batches come first, as their matrices share nothing or little.
static void cut_into(Sweep *sweep, int64_t count, bool cuts_k) {
    for (int loop = 0; loop <= k_loop(sweep); loop++) sweep->tile[loop] = loop_length(sweep, loop);
    for (int loop = 0; loop < outer_loop(sweep) && count > 1; loop++) {
        cut_loop(sweep, loop, count, 1);
        count /= loop_count(sweep, loop);
    }
    if (cuts_k) {
        cut_loop(sweep, k_loop(sweep), larger(count, 2), LEAST_EDGE);
        return;
    }
    for (int loop = inner_loop(sweep); loop >= outer_loop(sweep) && count > 1; loop--) {
        cut_loop(sweep, loop, count, FULL_EDGE);
        count /= loop_count(sweep, loop);
    }
}

// The outermost loop across which an input is to be kept, or -1.
static int first_kept_loop(const Sweep *sweep, Role input, Keeping keeping) {
    if (keeping == KEEP_NOTHING || !problem_reads(&sweep->problem, input)) return -1;
    int first = -1;
    for (int loop = inner_loop(sweep); loop >= 0; loop--) {
        if (loop_shares(sweep, loop, input)) {
            first = loop;
        } else if (loop_is_cut(sweep, loop) && keeping == KEEP_ONE_PART) {
            break;
        }
    }
    return first;
}

// The first tile, widened to the whole of every loop from `first_loop` on.
static void first_box(const Sweep *sweep, int first_loop, Problem *problem) {
    Box box;
    for (int loop = 0; loop <= k_loop(sweep); loop++) {
        box.start[loop] = 0;
        box.length[loop] = loop < first_loop ? sweep->tile[loop] : loop_length(sweep, loop);
    }
    box_problem(&box, sweep, problem);
}

// Out of line, so that its plan does not lie on the stack beside the others.
__attribute__((noinline)) static void keep_terms(Sweep *sweep, const Problem *tile, Plan *store) {
    Plan trial;
    plan_begin(&trial, store->device);
    plan_product(&trial, tile, &sweep->choice);
    if (!trial.has_terms) return;
    const Role outer = ROLE_B - sweep->inner;
    const int64_t bytes = smaller(trial.terms.bytes[outer], IMPOSSIBLE_SIZE);
    sweep->kept_terms = (KeptTerms){outer, store->device_workspace_bytes, bytes, false};
    store->device_workspace_bytes += bytes;
}

static void keep_estimates(Tiling *tiling, const Problem *tile, Plan *store) {
    Sweep *sweep = &tiling->sweep;
    view_copy(&sweep->estimates, &tile->d);
    sweep->estimates.type = TYPE_F64;
    plan_reserve(store, &sweep->estimates, store->device, view_lay_out(&sweep->estimates));
    Problem part;
    problem_copy(&part, tile);
    estimate_into(&part, &sweep->estimates, true);
    sweep->estimates_choice =
        search_gpu_kernels(&part, &(Options){.backends = BACKEND_BIT(BACKEND_SIMT)}, tiling->gpu);
}

// Chooses the sweep's kernel, and reserves what it keeps in `store`.
static void furnish(Tiling *tiling, Keeping keeping, Plan *store) {
    Sweep *sweep = &tiling->sweep;
    Problem part;
    first_box(sweep, MAX_LOOPS, &part);
    const bool cuts_k = loop_is_cut(sweep, k_loop(sweep));
    if (sweep_has_estimates(sweep)) keep_estimates(tiling, &part, store);
    if (cuts_k) {
        view_copy(&sweep->sums, &part.d);
        const bool would_drift = part.arithmetic.sum == TYPE_F32 &&
                                 loop_count(sweep, k_loop(sweep)) > MAX_VOLUNTARY_PLANES;
        sweep->sums.type = would_drift ? TYPE_F64 : part.arithmetic.sum;
        plan_reserve(store, &sweep->sums, store->device, view_lay_out(&sweep->sums));
        accumulate_into(&part, &sweep->sums, true);
    }
    sweep->choice =
        search_for_tile(&part, tiling->options, tiling->gpu, &tiling->whole->choice, cuts_k);
    sweep->kept_terms = (KeptTerms){0};
    if (sweep->choice.kernel->scheme != SCHEME_NONE && !cuts_k &&
        loop_is_cut(sweep, inner_loop(sweep)))
        keep_terms(sweep, &part, store);
    for (Role input = 0; input < problem_roles(&sweep->problem); input++) {
        Kept *kept = &sweep->kept[input];
        kept->first_loop = first_kept_loop(sweep, input, keeping);
        kept->is_kept = kept->first_loop >= 0;
        if (!kept->is_kept) continue;
        first_box(sweep, kept->first_loop, &part);
        kept->is_kept = plan_reserve_staged(store, &part, &sweep->choice, input, &kept->view);
    }
}

// Only the link gives plans something to overlap with.
static int count_shares(const Tiling *tiling) {
    if (!plan_works_on_host(tiling->whole)) return 1;
    double plans = count_all_tiles(&tiling->sweep);
    for (Role input = 0; input < problem_roles(tiling->problem); input++)
        plans += tiling->sweep.kept[input].is_kept;
    return (int)fmin(plans, TILES_IN_FLIGHT);
}

// Returns the bytes of the whole workspace.
static int64_t lay_out(Tiling *tiling, Keeping keeping) {
    Plan plan; // at first it has no steps, and only counts out what outlasts a tile
    plan_begin(&plan, tiling->whole->device);
    if (tiling->has_detour && tiling->detour.device != HOST) {
        plan_reserve(&plan, &tiling->detour, plan.device, view_span(&tiling->detour));
    }
    furnish(tiling, keeping, &plan);
    tiling->kept_bytes = plan.device_workspace_bytes;
    tiling->tile_bytes = 0;
    tiling->depth = count_shares(tiling);
    int64_t largest = 0;
    Walk walk;
    for (walk_begin(&walk, tiling, true); walk_next(&walk, &plan);) {
        largest = larger(largest, plan.device_workspace_bytes - tiling->kept_bytes);
    }
    tiling->tile_bytes = smaller(largest, IMPOSSIBLE_SIZE);
    return tiling_workspace_bytes(tiling);
}

// To at most `factor` of its length, but no less than `least`. False if it cannot be.
static bool shorten(Sweep *sweep, int loop, double factor, int64_t least) {
    const int64_t before = sweep->tile[loop];
    if (before <= least) return false;
    const int64_t wanted = larger((int64_t)(factor * (double)before), least);
    const int64_t unit = loop < outer_loop(sweep) ? 1
                         : wanted >= FULL_EDGE    ? FULL_EDGE
                                                  : LEAST_EDGE;
    cut_loop(sweep, loop, divide_up(loop_length(sweep, loop), wanted - wanted % unit), unit);
    return true;
}

static bool halve_batch(Sweep *sweep) {
    for (int loop = 0; loop < outer_loop(sweep); loop++) {
        if (shorten(sweep, loop, 0.5, 1)) return true;
    }
    return false;
}

static bool halve_longer_edge(Sweep *sweep, int64_t least) {
    const int outer = outer_loop(sweep), inner = inner_loop(sweep);
    return shorten(sweep, sweep->tile[outer] > sweep->tile[inner] ? outer : inner, 0.5, least);
}

// The inner operand is brought again for each tile of the outer loop, so those shrink last.
static bool shrink_keeping_k(Tiling *tiling, Keeping *keeping, int64_t budget) {
    Sweep *sweep = &tiling->sweep;
    if (tiling->depth * tiling->tile_bytes > budget / TILES_SHARE &&
        (halve_batch(sweep) || shorten(sweep, inner_loop(sweep), 0.5, FULL_EDGE))) {
        return true;
    }
    if (*keeping == KEEP_ALL_SHARED) {
        *keeping = KEEP_ONE_PART;
        return true;
    }
    const double fitting = (double)budget / (double)tiling_workspace_bytes(tiling);
    return halve_batch(sweep) ||
           shorten(sweep, outer_loop(sweep), fmin(fitting, 0.99), FULL_EDGE) ||
           halve_longer_edge(sweep, LEAST_EDGE);
}

static bool shrink_cutting_k(Sweep *sweep) {
    return halve_batch(sweep) || shorten(sweep, k_loop(sweep), 0.5, FULL_DEPTH) ||
           halve_longer_edge(sweep, FULL_EDGE) || shorten(sweep, k_loop(sweep), 0.5, FULL_EDGE) ||
           halve_longer_edge(sweep, LEAST_EDGE) || shorten(sweep, k_loop(sweep), 0.5, LEAST_EDGE);
}

static bool is_read_in_place(const Tiling *tiling, const Problem *tile, Role input) {
    Plan trial;
    View staged;
    plan_begin(&trial, tiling->whole->device);
    return !plan_reserve_staged(&trial, tile, &tiling->sweep.choice, input, &staged);
}

// How often an element of a or b is uploaded or packed, on average.
static double count_passes(const Tiling *tiling, const Problem *tile) {
    const Sweep *sweep = &tiling->sweep;
    double elements = 0, brought = 0;
    for (Role input = ROLE_A; input <= ROLE_B; input++) {
        if (is_read_in_place(tiling, tile, input)) continue;
        const Kept *kept = &sweep->kept[input];
        double size = (double)view_size(&sweep->problem.views[input]);
        elements += size;
        for (int loop = outer_loop(sweep); loop <= inner_loop(sweep); loop++) {
            const bool is_kept_across = kept->is_kept && loop >= kept->first_loop;
            if (loop_shares(sweep, loop, input) && !is_kept_across)
                size *= (double)loop_count(sweep, loop);
        }
        brought += size;
    }
    return brought / fmax(elements, 1);
}

// The factor by which the tiles fall short in the worst of three ways: they bring an operand again
// and again, they leave much of the GPU idle, or each keeps Ctrl-C waiting.
static double shortfall(const Tiling *tiling) {
    const Sweep *sweep = &tiling->sweep;
    Problem tile;
    first_box(sweep, MAX_LOOPS, &tile);
    const double each = kernel_seconds(tiling, &tile, &sweep->choice);
    const double slowdown = each * count_all_tiles(sweep) / seconds_if_whole(tiling);
    const double delay = plan_works_on_host(tiling->whole) ? each / LONGEST_TILE : 0;
    return fmax(count_passes(tiling, &tile), fmax(slowdown, delay));
}

// Returns the shortfall, which is infinite if nothing fits.
static double fit(Tiling *tiling, int64_t count, bool cuts_k, int64_t budget) {
    cut_into(&tiling->sweep, count, cuts_k);
    Keeping keeping = cuts_k ? KEEP_NOTHING : KEEP_ALL_SHARED;
    while (lay_out(tiling, keeping) > budget) {
        if (cuts_k ? !shrink_cutting_k(&tiling->sweep)
                   : !shrink_keeping_k(tiling, &keeping, budget)) {
            return INFINITY;
        }
    }
    // Smaller tiles may have made room again.
    if (keeping == KEEP_ONE_PART && lay_out(tiling, KEEP_ALL_SHARED) > budget)
        lay_out(tiling, keeping);
    return shortfall(tiling);
}

static void begin_sweep(Tiling *tiling) {
    Sweep *sweep = &tiling->sweep;
    Problem *p = &sweep->problem;
    problem_copy(p, tiling->problem);
    // The larger operand flows past the smaller. Whole rows of the result go down fastest.
    sweep->inner =
        predict_upload_seconds(&p->b, tiling->gpu) > predict_upload_seconds(&p->a, tiling->gpu)
            ? ROLE_B
            : ROLE_A;
    tiling->has_detour = problem_overwrites_input(p);
    if (!tiling->has_detour) return;
    view_lay_out_like(&p->d, &tiling->problem->d);
    p->d.data = NULL; // it comes first in its workspace
    p->d.swapped = false;
    p->d.in_workspace = true;
    view_copy(&tiling->detour, &p->d);
}

bool tiling_fit(Tiling *tiling, int64_t budget) {
    const Problem *p = tiling->problem;
    // Cutting K changes the order of the sums, or brings the operands again for their estimates, so
    // it must save this much to be chosen.
    const double worth_cutting_k = problem_may_wrap(p) ? 8 : 2;
    const bool crosses_link = plan_works_on_host(tiling->whole);
    const int64_t count = crosses_link ? count_tiles(tiling) : 1;
    tiling->is_cut = count > 1 || tiling->whole->device_workspace_bytes > budget;
    if (!tiling->is_cut) return true;

    begin_sweep(tiling);
    tiling->load_bytes = smaller(budget / TILES_SHARE / TILES_IN_FLIGHT, MOST_LOAD_BYTES);
    const double keeping_k = fit(tiling, count, false, budget);
    // A row's scale depends on all of it.
    const bool may_cut_k = problem_k(p) > LEAST_EDGE && !problem_scales_a(p) &&
                           !p->is_reproducible && !problem_is_complex(p);
    if (keeping_k > worth_cutting_k && may_cut_k) {
        if (fit(tiling, count, true, budget) * worth_cutting_k < keeping_k) return true;
        if (isfinite(keeping_k)) fit(tiling, count, false, budget);
    }
    if (isfinite(keeping_k)) return true;
    // Several tiles in flight can take more than a small product does whole.
    tiling->is_cut = tiling->whole->device_workspace_bytes > budget;
    return !tiling->is_cut;
}
