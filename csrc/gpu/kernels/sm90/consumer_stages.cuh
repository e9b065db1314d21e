// A consumer's side of the stages. Each starts with the descriptor of its own rows of a.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/ptx/wgmma.cuh"

struct ConsumerStages {
    StageCursor cursor;
    uint32_t a_to_b; // from that descriptor to b's
    uint32_t to_told_block;
    int tells, warpgroup;

    __device__ ConsumerStages(const Arguments &arguments, Stage first, unsigned warp)
        : cursor(
              {ptx::uniform(ptx::describe_tile(first.start + own_rows_of_a(warp))), first.barriers},
              arguments.stage_bytes / ptx::DESCRIPTOR_UNIT, arguments.stages),
          a_to_b(ptx::uniform((arguments.loads[ROLE_B].offset - own_rows_of_a(warp)) /
                              ptx::DESCRIPTOR_UNIT)) {
        // A warpgroup's products end together, so each of its warps can tell one block for them
        // all.
        const uint32_t rank = ptx::rank_in_cluster() ^ (warp & (arguments.sharing_blocks - 1));
        to_told_block = ptx::uniform(ptx::mapa(first.start, rank) - first.start);
        tells = warp % 4 < arguments.sharing_blocks && ptx::elect_sync();
        warpgroup = warp / 4;
    }

    __device__ void release(const Stage &stage, bool has_read = true) const {
        ptx::Mbarrier{stage.empty().address + to_told_block}.arrive_if(tells && has_read);
    }

    // In bytes, from the first stage.
    __device__ uint32_t offset_of(const Stage &stage) const {
        return cursor.offset_of(stage) * ptx::DESCRIPTOR_UNIT;
    }

  private:
    __device__ static int own_rows_of_a(unsigned warp) { return warp / 4 * SUBTILE_BYTES; }
};
