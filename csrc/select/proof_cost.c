#include "select/proof_cost.h"

#include <math.h>

#include "select/algorithm.h"
#include "select/card.h"

// Shares of the plain choice's time. They leave room for the model's error, so that no product is
// slower, and none whose data fails takes more than 1.15.
static const double MOST_IF_PROVEN = 0.85, MOST_FOR_PROOF = 0.1, MOST_IF_MIXED = 1.02;

// The model's cycles are those of a card that is as quick at wide floats as Hopper.
static double cycles_on_this_card(const Workload *work, const Bid *bid) {
    if (bid->choice.kernel->packed_type != TYPE_NONE) return bid->cycles;
    const double multiply_adds = (double)work->m * (double)work->n * (double)work->k *
                                 (double)work->batch / (bid->choice.is_triangular ? 2 : 1);
    return fmax(bid->cycles, multiply_adds / work->gpu.multiprocessors /
                                 ordinary_rate(&work->gpu, work->arithmetic.sum));
}

// Where both ways run, the fallback's last wave may be nearly empty, and its tiles reach beyond
// those that failed.
static double most_failing_tiles(const Workload *work, const Choice *plain, double if_proven) {
    const double REACH = 2;
    const double SAVED = 0.7; // the share of its time that a failed tile saves
    const double wave = work->gpu.multiprocessors / workload_blocks(work, plain);
    return fmax(MOST_IF_MIXED - if_proven - wave, 0) / (REACH - SAVED * if_proven);
}

Choice weigh_proof(const Workload *work, Bid proving, Bid plain) {
    const double cycles = cycles_on_this_card(work, &plain);
    if (proving.cycles >= MOST_IF_PROVEN * cycles ||
        proving.choice.kernel->algorithm->proof_cost(&proving.choice, work) >=
            MOST_FOR_PROOF * cycles)
        return plain.choice;
    const double share = proving.cycles / cycles;
    return choice_with_fallback(proving.choice, &plain.choice,
                                (Prospects){share, most_failing_tiles(work, &plain.choice, share)});
}
