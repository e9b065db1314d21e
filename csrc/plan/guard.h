// Where a proof on the GPU decides how each tile of the result is made, the plan has the steps of
// both ways, each under a guard. So the host never waits for the verdicts.
#pragma once

#include <stdbool.h>

#include "base/float_bits.h"

// The side of the squares of the result that have a verdict each.
enum { PROOF_TILE = 256 };

// A step for the other tiles may write proven ones too, so it comes first.
typedef enum { EVERY_TILE, PROVEN_TILES, OTHER_TILES } TileSet;

typedef struct {
    TileSet tiles;                     // that the launch is for
    uint64_t tile_count, least_proven; // with fewer, all tiles count as other ones
    const uint64_t *proven_count;
} Guard;

PORTABLE bool verdicts_count(const Guard *guard) {
    return *guard->proven_count >= guard->least_proven;
}

// If not, the launch has no tile, and must do nothing.
PORTABLE bool guard_holds(const Guard *guard) {
    if (guard->tiles == EVERY_TILE) return true;
    return guard->tiles == PROVEN_TILES ? verdicts_count(guard)
                                        : *guard->proven_count < guard->tile_count;
}

// Whether a launch whose guard holds may still leave out some tiles.
PORTABLE bool guard_filters(const Guard *guard) {
    return guard->tiles != EVERY_TILE && verdicts_count(guard) &&
           *guard->proven_count < guard->tile_count;
}
