#include "plan/chunking/fit.h"

#include <math.h>

#include "plan/chunking/fit_nearest.h"
#include "plan/chunking/layout.h"
#include "plan/product.h"
#include "select/host_cost.h"
#include "select/search.h"

enum {
    FULL_EDGE = 128,   // of a chunk whose kernel wastes nothing
    LEAST_EDGE = 16,   // that keeps a chunk of bytes aligned
    FULL_DEPTH = 1024, // of K, beside which a pass over the sums costs little
    MOST_LOAD_BYTES = 8 << 20,
    CHUNKS_SHARE = 4, // the plans' own workspaces should take one part in this many of the budget
};

// Where a proof fails, which takes longest.
static double kernel_seconds(const Chunking *chunking, const Problem *part, const Choice *choice) {
    const Partition partition = choice_fallback(choice).partition;
    return predict_gpu_seconds(part, choice_fallback(chunking->choice).kernel, &partition,
                               chunking->gpu);
}

static double seconds_after_uploads(const Chunking *chunking, double kernels_share) {
    return kernels_share * kernel_seconds(chunking, chunking->problem, chunking->choice) +
           predict_download_seconds(&chunking->problem->d, chunking->gpu);
}

static double upload_seconds(const Chunking *chunking) {
    double seconds = 0;
    const RoleSet large = GEMM_ROLES | ROLE_BIT(ROLE_GATE);
    FOR_EACH_ROLE (input, problem_roles(chunking->problem) & large & ~ROLE_BIT(ROLE_D)) {
        if (input == ROLE_B && problem_is_symmetric(chunking->problem)) continue;
        seconds += predict_upload_seconds(&chunking->problem->views[input], chunking->gpu);
    }
    return seconds;
}

static double seconds_if_whole(const Chunking *chunking) {
    return upload_seconds(chunking) + seconds_after_uploads(chunking, 1);
}

// The last chunk's kernel and download overlap nothing, so chunks should be many; but each has a
// cost.
static int64_t count_chunks(const Chunking *chunking) {
    const double EACH_CHUNK = 12e-6, MOST_FOR_OVERLAP = 32;
    const Choice *choice = chunking->choice;
    const double seconds = seconds_after_uploads(
        chunking, choice->fallback.kernel ? choice->prospects.time_if_proven : 1);
    // A bias or offsets alone leave nothing to overlap.
    const bool has_transfers = upload_seconds(chunking) > 0 || chunking->problem->d.device == HOST;
    const double for_overlap =
        has_transfers ? fmin(round(sqrt(seconds / EACH_CHUNK)), MOST_FOR_OVERLAP) : 1;
    const double for_stopping = ceil(seconds_if_whole(chunking) / LONGEST_CHUNK);
    return (int64_t)fmin(fmax(for_overlap, for_stopping), INT32_MAX);
}

// Into even chunks: `count` of them, or as many as the unit allows.
static void cut_loop(LoopNest *nest, int loop, int64_t count, int64_t unit) {
    const int64_t length = loop_length(nest, loop);
    nest->chunk[loop] =
        min(length, round_up(round_up(ceil_div(length, count), unit), loop_unit(nest, loop)));
}

// Batches come first, as their matrices share nothing or little.
static void cut_into(LoopNest *nest, int64_t count, bool cuts_k) {
    for (int loop = 0; loop <= k_loop(nest); loop++) nest->chunk[loop] = loop_length(nest, loop);
    for (int loop = 0; loop < outer_loop(nest) && count > 1; loop++) {
        cut_loop(nest, loop, count, 1);
        count /= loop_count(nest, loop);
    }
    if (cuts_k) {
        cut_loop(nest, k_loop(nest), max(count, 2), LEAST_EDGE);
        return;
    }
    if (nest->is_symmetric && count > 1) {
        cut_loop(nest, inner_loop(nest), (int64_t)sqrt(2 * (double)count), FULL_EDGE);
        return;
    }
    for (int loop = inner_loop(nest); loop >= outer_loop(nest) && count > 1; loop--) {
        cut_loop(nest, loop, count, FULL_EDGE);
        count /= loop_count(nest, loop);
    }
}

// To at most `factor` of its length, but no less than `least`. False if it cannot be.
static bool shorten(LoopNest *nest, int loop, double factor, int64_t least) {
    const int64_t before = nest->chunk[loop];
    least = max(least, loop_unit(nest, loop));
    if (before <= least) return false;
    const int64_t wanted = max((int64_t)(factor * (double)before), least);
    const int64_t unit = loop < outer_loop(nest) ? 1 : wanted >= FULL_EDGE ? FULL_EDGE : LEAST_EDGE;
    cut_loop(nest, loop, ceil_div(loop_length(nest, loop), wanted - wanted % unit), unit);
    if (nest->chunk[loop] >= before) // its groups of rows are too large for that
        nest->chunk[loop] = (before - 1) / loop_unit(nest, loop) * loop_unit(nest, loop);
    return true;
}

static bool halve_batch(LoopNest *nest) {
    for (int loop = 0; loop < outer_loop(nest); loop++) {
        if (shorten(nest, loop, 0.5, 1)) return true;
    }
    return false;
}

static bool halve_longer_edge(LoopNest *nest, int64_t least) {
    const int outer = outer_loop(nest), inner = inner_loop(nest);
    const int longer = nest->chunk[outer] > nest->chunk[inner] ? outer : inner;
    return shorten(nest, longer, 0.5, least) || shorten(nest, outer + inner - longer, 0.5, least);
}

// The inner operand is brought again for each chunk of the outer loop, so those shrink last.
static bool shrink_keeping_k(Chunking *chunking, Keeping *keeping, int64_t budget) {
    LoopNest *nest = &chunking->nest;
    if (chunking->depth * chunking->chunk_bytes > budget / CHUNKS_SHARE &&
        (halve_batch(nest) || shorten(nest, inner_loop(nest), 0.5, FULL_EDGE))) {
        return true;
    }
    if (*keeping == KEEP_ALL_SHARED) {
        *keeping = KEEP_ONE_PART;
        return true;
    }
    const double fitting = (double)budget / (double)chunking_workspace_bytes(chunking);
    return halve_batch(nest) || shorten(nest, outer_loop(nest), fmin(fitting, 0.99), FULL_EDGE) ||
           halve_longer_edge(nest, LEAST_EDGE);
}

static bool shrink_cutting_k(LoopNest *nest) {
    return halve_batch(nest) || shorten(nest, k_loop(nest), 0.5, FULL_DEPTH) ||
           halve_longer_edge(nest, FULL_EDGE) || shorten(nest, k_loop(nest), 0.5, FULL_EDGE) ||
           halve_longer_edge(nest, LEAST_EDGE) || shorten(nest, k_loop(nest), 0.5, LEAST_EDGE);
}

static bool is_read_in_place(const Chunking *chunking, const Problem *chunk, Role input) {
    Plan trial;
    View staged;
    plan_begin_trial(&trial, chunking->whole->device);
    return !plan_reserve_staged(&trial, chunk, &chunking->nest.choice, input, &staged);
}

// How often an element of a or b is uploaded or packed, on average.
static double count_passes(const Chunking *chunking, const Problem *chunk) {
    const LoopNest *nest = &chunking->nest;
    double elements = 0, brought = 0;
    for (Role input = ROLE_A; input <= ROLE_B; input++) {
        if (is_read_in_place(chunking, chunk, input)) continue;
        const Kept *kept = &nest->kept[nest->is_symmetric ? ROLE_A : input];
        double size = (double)view_size(&nest->problem.views[input]);
        elements += size;
        for (int loop = outer_loop(nest); loop <= inner_loop(nest); loop++) {
            const bool is_kept_across = kept->is_kept && loop >= kept->first_loop;
            if (loop_shares(nest, loop, input) && !is_kept_across)
                size *= (double)loop_count(nest, loop);
        }
        brought += size;
    }
    return brought / fmax(elements, 1);
}

// The factor by which the chunks fall short in the worst of three ways: they bring an operand again
// and again, they leave much of the GPU idle, or each keeps Ctrl-C waiting.
static double shortfall(const Chunking *chunking) {
    const LoopNest *nest = &chunking->nest;
    Problem chunk;
    first_box(nest, MAX_LOOPS, &chunk);
    const double each = kernel_seconds(chunking, &chunk, &nest->choice);
    const double slowdown = each * count_all_chunks(nest) / seconds_if_whole(chunking);
    const double delay = chunking->whole->works_on_host ? each / LONGEST_CHUNK : 0;
    return fmax(count_passes(chunking, &chunk), fmax(slowdown, delay));
}

// Returns the shortfall, which is infinite if nothing fits.
static double fit(Chunking *chunking, int64_t count, bool cuts_k, int64_t budget) {
    cut_into(&chunking->nest, count, cuts_k);
    Keeping keeping = cuts_k ? KEEP_NOTHING : KEEP_ALL_SHARED;
    chunking->is_cramped = false;
    while (chunking_lay_out(chunking, keeping) > budget) {
        chunking->is_cramped = true;
        if (cuts_k ? !shrink_cutting_k(&chunking->nest)
                   : !shrink_keeping_k(chunking, &keeping, budget)) {
            return INFINITY;
        }
    }
    // Smaller chunks may have made room again.
    if (keeping == KEEP_ONE_PART && chunking_lay_out(chunking, KEEP_ALL_SHARED) > budget)
        chunking_lay_out(chunking, keeping);
    return shortfall(chunking);
}

static void begin_nest(Chunking *chunking) {
    LoopNest *nest = &chunking->nest;
    Problem *p = &nest->problem;
    problem_copy(p, chunking->problem);
    p->is_chunk = true;
    // Integers are exactly symmetric anyway, so those with estimates may do without.
    nest->is_symmetric = p->is_of_symmetric = problem_is_symmetric(p) && !problem_may_wrap(p);
    // The larger operand flows past the smaller. Whole rows of the result go down fastest.
    const bool b_is_larger =
        predict_upload_seconds(&p->b, chunking->gpu) > predict_upload_seconds(&p->a, chunking->gpu);
    nest->inner = b_is_larger || nest->is_symmetric ? ROLE_B : ROLE_A;
    chunking->stages_result = problem_overwrites_input(p);
    if (!chunking->stages_result) return;
    view_lay_out_like(&p->d, &chunking->problem->d);
    p->d.data = NULL; // it comes first in its workspace
    p->d.swapped = false;
    p->d.in_workspace = true;
    view_copy(&chunking->staged_result, &p->d);
}

static bool fit_chunks(Chunking *chunking, int64_t budget) {
    const Problem *p = chunking->problem;
    // Cutting K changes the order of the sums, or brings the operands again for their estimates, so
    // it must save this much to be chosen.
    const double worth_cutting_k = problem_may_wrap(p) ? 8 : 2;
    const bool transfers = chunking->whole->works_on_host;
    const int64_t count = transfers ? count_chunks(chunking) : 1;
    chunking->is_cut = count > 1 || chunking->whole->device_workspace_bytes > budget;
    if (!chunking->is_cut) return true;

    begin_nest(chunking);
    chunking->load_bytes = min(budget / CHUNKS_SHARE / CHUNKS_IN_FLIGHT, MOST_LOAD_BYTES);
    const double keeping_k = fit(chunking, count, false, budget);
    // A row's scale depends on all of it. Groups are not counted along chunks of K, and only one
    // weight's sums can wait for the next.
    const bool may_cut_k = problem_k(p) > LEAST_EDGE && !problem_scales_x(p) && !p->groups &&
                           !p->is_reproducible && p->ragged.axis != RAGGED_ROWS &&
                           !problem_has_gate(p);
    if (keeping_k > worth_cutting_k && may_cut_k) {
        if (fit(chunking, count, true, budget) * worth_cutting_k < keeping_k) return true;
        if (isfinite(keeping_k)) fit(chunking, count, false, budget);
    }
    if (isfinite(keeping_k)) return true;
    // Several chunks in flight can take more than a small product does whole.
    chunking->is_cut = chunking->whole->device_workspace_bytes > budget;
    return !chunking->is_cut;
}

// A row or a column that is repeated counts once.
static double collapsed_bytes(const View *view) {
    View distinct = *view;
    view_collapse(&distinct);
    return (double)view_size(&distinct) * type_size(view->type);
}

// Beside the fallback, which may need no chunks at all.
static bool chunks_repay_proof(const Chunking *chunking, bool lacks_memory) {
    Problem chunk;
    first_box(&chunking->nest, MAX_LOOPS, &chunk);
    const double uploads = upload_seconds(chunking);
    if (count_passes(chunking, &chunk) * uploads >
        fmax(uploads, kernel_seconds(chunking, chunking->problem, chunking->choice)))
        return false;
    // A host product's chunks are small with or without a proof, and share what they derive.
    return (chunking->whole->works_on_host && !lacks_memory) ||
           search_gpu_kernels(&chunk, chunking->options, chunking->gpu).fallback.kernel;
}

// So that faster kernels would gain nothing. Those of the fallback overlap about half the uploads.
static bool is_bound_by_transfers(const Chunking *chunking) {
    const double LEAST_SHARE_OF_KERNELS = 0.75;
    const Problem *p = chunking->problem;
    const double transfers =
        fmax(upload_seconds(chunking), predict_download_seconds(&p->d, chunking->gpu));
    return kernel_seconds(chunking, p, chunking->choice) < LEAST_SHARE_OF_KERNELS * transfers;
}

// A choice with a fallback is made only for speed. So it may not take much memory, nor go on in
// chunks that would make it slow.
bool chunking_fit(Chunking *chunking, int64_t budget) {
    const double MOST_WORKSPACE = 2.5; // beside the three arrays
    const Problem *p = chunking->problem;
    if (problem_is_nearest(p)) return fit_nearest(chunking, budget);
    if (!chunking->choice->fallback.kernel || chunking->options->kernel)
        return fit_chunks(chunking, budget);
    if (is_bound_by_transfers(chunking)) return false;
    const double most =
        MOST_WORKSPACE * (collapsed_bytes(&p->a) + collapsed_bytes(&p->b) + collapsed_bytes(&p->d));
    if (!fit_chunks(chunking, (int64_t)fmin(most, (double)budget))) return false;
    return !chunking->is_cut || !chunking->is_cramped ||
           chunks_repay_proof(chunking, (double)budget < most);
}
