// What the CPU's drivers ask of a kernel.
//
// Micro-kernels read words: one element of 4 or 8 bytes, or 4 bytes of narrower ones that are
// neighbours along K. A step of K is STEP_WORDS words. Each sum starts every step from zero, takes
// its products in the order of K, and is then added to the total; so no way of cutting up M or N
// changes a bit.
#pragma once

#include "cpu/cpu.h"
#include "plan/algorithms/algorithms.h"

enum { STEP_WORDS = 256, TILE_ROWS = 6, THIN_LINES = 4, CACHE_LINE = 64 };
enum { LONGEST_SMALL_DOT = 512 };

// One step of up to tile_m rows of tile_n sums. Strides are in bytes.
typedef struct MicroTile {
    const char *a, *b; // b is tile_n words for each k
    int64_t a_row_stride, a_word_stride, b_word_stride;
    int64_t a_part_stride; // unless it is 0, each row of a is two: its real and imaginary parts
    char *sums;
    int64_t sums_stride;
    int rows, words;
    int spare_columns;   // past the result's edge, whose sums the kernel need not write
    bool adds;           // to the sums that are there
    Type a_type, b_type; // of the values, before any widening

    // For kernels that multiply unsigned bytes by signed ones: for each column, what to take off
    // its sums. May be NULL.
    const char *excess;
} MicroTile;

// A few rows of a by THIN_LINES lines of a large b, which is read where it lies. `a` and `sums` are
// float32, or float64 if b is. Each sum is kept as `lanes` strands: strand i takes, in order, every
// k that leaves the remainder i. That suits a b that runs along K, and costs one that does not
// nothing.
typedef struct ThinStep {
    const char *a, *b; // a's rows are followed by zeros
    Type b_type;
    int64_t a_pitch, b_pitch, sums_pitch;
    char *sums;
    int rows, length; // of each line
    // If so, lines are columns, and all the strands of each are written. Otherwise they are rows
    // that lie `lanes` apart in K, and one strand of each column is added to.
    bool along_k;
} ThinStep;

// A run of matrices whose K is a single step, all in the kernel's type or all in its complex type.
// b's rows and those of the sums are dense. Strides are in bytes.
typedef struct SmallBatch {
    const char *a, *b;
    char *sums;
    int64_t a_matrix_stride, a_row_stride, a_k_stride, b_matrix_stride, b_k_stride;
    int64_t sums_matrix_stride, sums_row_stride;
    int matrices, rows, columns, depth;
    bool is_complex;
    // If so, each is one dense row by one dense column, and is summed in strands.
    bool are_dots;
} SmallBatch;

// A few rows of float32 by one row of a quantized weight, over whole units of K.
typedef struct WeightDots {
    const float *x;
    int64_t x_pitch;    // in floats
    const char *values; // dense, as they are stored
    Type type;
    const float *scales;  // one for each group
    const int32_t *zeros; // the same, or NULL
    int rows, units;
    int units_of_first_group, units_of_group;
    float *sums; // one for each row, which is added to
} WeightDots;

extern const Kernel PORTABLE_KERNELS[], AVX2_KERNELS[], AVX_VNNI_KERNELS[], AVX512_KERNELS[],
    EMULATED_KERNELS[], RANGED_KERNELS[];

bool cpu_has_avx2(void);
bool cpu_has_avx_vnni(void);
bool cpu_has_avx512(void);
bool cpu_has_avx512_vnni(void);
bool cpu_has_avx512_bf16(void);
bool cpu_has_amx(void);

// The emulated back end shares this.
void multiply_i8_portable(const MicroTile *tile);

// Thin and narrow products are bound by memory, so every x86 kernel shares these.
void multiply_small_f32_avx2(const SmallBatch *batch);
void multiply_small_f64_avx2(const SmallBatch *batch);
void multiply_thin_f32_avx2(const ThinStep *step);
void multiply_thin_f64_avx2(const ThinStep *step);
void multiply_weight_avx2(const WeightDots *dots);

enum {
    BYTES = TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8),
    THIN_FLOATS = TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_F16) | TYPE_BIT(TYPE_BF16),
};

// `group` is the elements in a word, and `...` is the rest of Kernel.cpu.
#define CPU_ROW(...) HOST_ROW(BACKEND_CPU, TILE_ROWS, __VA_ARGS__)
#define HOST_ROW(back_end, rows, kernel_name, operands, packed, group, sum, columns, speed, ...)   \
    {                                                                                              \
        .name = (kernel_name), .backend = (back_end), .algorithm = &DIRECT,                        \
        .operand_types = (operands), .packed_type = (packed), .sum_type = (sum),                   \
        .promotes = (back_end) == BACKEND_CPU || ((operands) & TYPE_BIT(TYPE_E4M3)),               \
        .tile_m = (rows), .tile_n = (columns), .tile_k = STEP_WORDS * (group), .rate = (speed),    \
        .cpu = {.drive = cpu_drive, __VA_ARGS__}                                                   \
    }
