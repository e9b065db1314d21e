// What one block of gpu/kernels/memory_bound/small.cu takes. Its launcher and its cost model both
// ask.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { SMALL_THREADS = 256, SMALL_BOX_BYTES = 42 << 10 };

// Here and in a box, rows and columns count real lines. They stay even if they are.
typedef struct {
    int64_t batch, rows, columns, depth;
    int size; // of a sum
    bool is_complex;
} SmallProduct;

typedef struct {
    int matrices, rows, columns;
    int side; // of each thread's square of sums: 1, 2 or 4
} SmallBox;

SmallBox small_box(SmallProduct product, int multiprocessors);

// Of an operand in shared memory, in numbers.
typedef struct {
    int matrix, line, k;
} SmallPitches;

SmallPitches small_pitches(int side, int lines, int depth);
