#pragma once

#include <cstdint>

namespace ptx {

// A barrier in shared memory. A phase ends when all arrivals, and all expected bytes, are in.
struct Mbarrier {
    static constexpr int BYTES = 8;
    uint32_t address;

    __device__ void initialize(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    }

    // Makes initialized barriers visible to TMA and to the rest of the cluster.
    __device__ static void publish() {
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    __device__ void arrive_expecting(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }

    // This one alone may be in another block of the cluster.
    __device__ void arrive_if(int condition) const {
        asm volatile("{.reg .pred arrives; setp.ne.b32 arrives, %1, 0;"
                     "@arrives mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(address),
                     "r"(condition)
                     : "memory");
    }

    // Returns once the phase of that parity has ended. A new barrier counts as just past phase 1.
    __device__ void wait(uint32_t parity) const {
        asm volatile("{.reg .pred done;"
                     "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     "@!done bra retry;}" ::"r"(address),
                     "r"(parity)
                     : "memory");
    }
};

} // namespace ptx
