// The pass after the product of a search. Points that may be among a query's nearest get their
// exact scores.
#include "gpu/kernels/nearest/in_teams.cuh"
#include "gpu/kernels/nearest/shortlists.cuh"

namespace {

template <int SIZE, bool HAS_BINS> Status launch_teams(const SearchPass &job, void *stream) {
    return launch_kernel<select_in_teams<SIZE, HAS_BINS>>(
        {ceil_div(job.counts[ROLE_A], Team<SIZE>::TEAMS), Team<SIZE>::THREADS}, stream, job);
}

// The fewer threads a query has, the less they wait for each other; but they must fill the GPU.
template <bool HAS_BINS> Status launch_select_of(const SearchPass &job, void *stream) {
    constexpr int64_t QUERIES_FOR_THREADS = 16384, QUERIES_FOR_WARPS = 1024;
    const int64_t queries = job.counts[ROLE_A];
    if (job.neighbours <= LONGEST_SHORTLIST && queries >= QUERIES_FOR_THREADS) {
        return launch_kernel<select_by_shortlists<HAS_BINS>>(
            {ceil_div(queries, SHORTLIST_THREADS), SHORTLIST_THREADS, shortlist_shared_bytes(job)},
            stream, job);
    }
    if (job.neighbours <= TeamMemory<WARP>::MOST_NEIGHBOURS && queries >= QUERIES_FOR_WARPS)
        return launch_teams<WARP, HAS_BINS>(job, stream);
    return launch_teams<LARGEST_TEAM, HAS_BINS>(job, stream);
}

} // namespace

Status launch_select(const SearchPass *job, void *stream) {
    return job->bin_size > 1 ? launch_select_of<true>(*job, stream)
                             : launch_select_of<false>(*job, stream);
}
