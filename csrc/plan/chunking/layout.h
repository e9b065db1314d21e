// The workspace of a loop nest whose chunks have their sizes.
#pragma once

#include "plan/chunking/chunking.h"

typedef enum {
    KEEP_NOTHING,
    KEEP_ONE_PART,   // of an input, for as long as chunk after chunk reads it
    KEEP_ALL_SHARED, // so that nothing is brought twice
} Keeping;

// Chooses the chunks' kernel and what they keep. Returns the bytes of the whole workspace.
int64_t chunking_lay_out(Chunking *chunking, Keeping keeping);
