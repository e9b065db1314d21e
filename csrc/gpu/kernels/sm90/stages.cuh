// Buffers in shared memory that some threads fill and others empty, in turn. Operands and c come in
// through the block's stages, and each consumer's results leave through its own.
#pragma once

#include "gpu/ptx/cluster.cuh"
#include "gpu/ptx/mbarrier.cuh"

struct Stage {
    static constexpr int BARRIER_BYTES = 2 * ptx::Mbarrier::BYTES;
    uint32_t start, barriers;

    __device__ ptx::Mbarrier full() const { return {barriers}; }
    __device__ ptx::Mbarrier empty() const { return {barriers + ptx::Mbarrier::BYTES}; }

    __device__ void initialize(int fillers, int emptiers) const {
        full().initialize(fillers);
        empty().initialize(emptiers);
    }
};

// One thread's position among the stages. Every thread goes round them at its own pace.
class StageCursor {
  public:
    // A stage's start and size may be in any unit: a consumer's are descriptors.
    __device__ StageCursor(Stage first, int stage_size, int stages)
        : first(first), next(first), stage_size(stage_size),
          end_of_barriers(first.barriers + stages * Stage::BARRIER_BYTES) {}

    __device__ Stage wait_until_empty() {
        next.empty().wait(parity ^ 1);
        return take();
    }

    __device__ Stage wait_until_full() {
        next.full().wait(parity);
        return take();
    }

    __device__ uint32_t offset_of(const Stage &stage) const { return stage.start - first.start; }

  private:
    Stage first, next;
    uint32_t stage_size, end_of_barriers, parity = 0;

    __device__ Stage take() {
        const Stage stage = next;
        next = {next.start + stage_size, next.barriers + Stage::BARRIER_BYTES};
        if (next.barriers == end_of_barriers) {
            next = first;
            parity ^= 1;
        }
        return stage;
    }
};
