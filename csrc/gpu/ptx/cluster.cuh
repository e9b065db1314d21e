// Blocks that run together and can reach each other's shared memory, and the warps within them.
#pragma once

#include "gpu/ptx/shared.cuh"

namespace ptx {

// In a launch without clusters, each block is one.
__device__ __forceinline__ uint32_t cluster_number() { return __clusterIdx().x; }
__device__ __forceinline__ uint32_t rank_in_cluster() { return __clusterRelativeBlockRank(); }

// Waits for every thread of the cluster that has not exited, and orders nothing.
__device__ __forceinline__ void cluster_barrier_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Its two halves, with work between them.
__device__ __forceinline__ void cluster_arrive_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

// As the whole barrier, and then sees what they wrote to their own shared memory.
__device__ __forceinline__ void cluster_sync() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
    asm volatile("fence.acq_rel.cluster;" ::: "memory"); // which waits for L2 as well
#endif
    cluster_barrier_relaxed();
}

// Orders this thread's accesses to shared memory with TMA's.
__device__ __forceinline__ void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Unlike __syncthreads, each warp may come to it in a branch of its own.
__device__ __forceinline__ void synchronize_block() {
    asm volatile("barrier.sync 0;" ::: "memory");
}

template <int THREADS> __device__ __forceinline__ void synchronize_first_threads() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// Warpgroups 0 and 1 take turns: each waits until the other has passed it the turn.
__device__ __forceinline__ void wait_for_turn(int warpgroup) {
    asm volatile("{.reg .pred first; setp.eq.b32 first, %0, 0; @first bar.sync 4, 256; @!first "
                 "bar.sync 5, 256;}" ::"r"(warpgroup)
                 : "memory");
}

__device__ __forceinline__ void pass_turn(int warpgroup) {
    asm volatile("{.reg .pred first; setp.eq.b32 first, %0, 0; @first bar.arrive 5, 256; @!first "
                 "bar.arrive 4, 256;}" ::"r"(warpgroup)
                 : "memory");
}

// Waits for the threads of warpgroup 0 or 1. A barrier that is named at run time would reserve
// all 16.
__device__ __forceinline__ void synchronize_warpgroup(int warpgroup) {
    asm volatile("{.reg .pred first; setp.eq.b32 first, %0, 0; @first bar.sync 2, 128; @!first "
                 "bar.sync 3, 128;}" ::"r"(warpgroup)
                 : "memory");
}

// The place in block `rank` that `local` has in this one.
__device__ __forceinline__ uint32_t mapa(uint32_t local, uint32_t rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(local), "r"(rank));
    return address;
}

__device__ __forceinline__ uint4 load_from_cluster(uint32_t address) {
    uint4 value;
    asm volatile("ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "r"(address)
                 : "memory");
    return value;
}

// A whole warpgroup trades registers with the rest of its block.
template <int COUNT> __device__ __forceinline__ void setmaxnreg_dec() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> __device__ __forceinline__ void setmaxnreg_inc() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Read anew each time, so that the compiler keeps nothing that follows from it in a register.
__device__ __forceinline__ unsigned read_lane() {
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane < 32);
    return lane;
}

__device__ __forceinline__ unsigned read_thread() {
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

// True in one lane of a converged warp. Unlike `lane == 0`, the compiler knows that it is only one.
__device__ __forceinline__ bool elect_sync() {
    uint32_t elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

} // namespace ptx
