// AVX-512: six rows of four vectors, in 24 of the 32 registers. The compiler uses VNNI, BF16 and
// AMX only where they are named, so the kernels that do without them can share the file.
#include <immintrin.h>

#include "cpu/kernels/small.h"

DEFINE_VECTOR(Floats, float, 64);
DEFINE_VECTOR(Doubles, double, 64);
DEFINE_VECTOR(Words, uint32_t, 64);

#define FLOATS(sums, a, b) _mm512_fmadd_ps(a, b, sums)
#define DOUBLES(sums, a, b) _mm512_fmadd_pd(a, b, sums)
#define BFLOAT_PAIRS(sums, a, b)                                                                   \
    ((Words)_mm512_dpbf16_ps((__m512)(sums), (__m512bh)(a), (__m512bh)(b)))
#define AS_FLOATS(sums, tile, j) ((Floats)(sums))
#define DOT(sums, x, y) ((Words)_mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(x), (__m512i)(y)))

static inline Words add_pairs(Words sums, Words a, Words b) {
    Words products = (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    // Or the compiler may fuse this and the addition into a VNNI instruction.
    KEEP_ORDER(products, a, b);
    return sums + products;
}

DEFINE_MICRO_KERNEL(multiply_f32, float, Floats, 4, FLOATS, Floats, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_f64, double, Doubles, 4, DOUBLES, Doubles, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_bf16, uint32_t, Words, 4, BFLOAT_PAIRS, Floats, AS_FLOATS)
DEFINE_MICRO_KERNEL(multiply_i8, uint32_t, Words, 4, add_pairs, Words, UNCHANGED)
DEFINE_VNNI_KERNEL(multiply_i8_vnni, Words, 4, DOT)

#define MASK_OF_FIRST(count) ((1U << (count)) - 1)
#define FIRST_FLOATS(from, count) _mm512_maskz_loadu_ps(MASK_OF_FIRST(count), from)
#define FIRST_DOUBLES(from, count) _mm512_maskz_loadu_pd(MASK_OF_FIRST(count), from)
#define STORE_FLOATS(to, sums, count) _mm512_mask_storeu_ps(to, MASK_OF_FIRST(count), sums)
#define STORE_DOUBLES(to, sums, count) _mm512_mask_storeu_pd(to, MASK_OF_FIRST(count), sums)
// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it takes a tile's constant sizes for unknowns
DEFINE_SMALL_KERNEL(small_floats, float, Floats, FLOATS, FIRST_FLOATS, STORE_FLOATS)
DEFINE_SMALL_KERNEL(small_doubles, double, Doubles, DOUBLES, FIRST_DOUBLES, STORE_DOUBLES)
// NOLINTEND(clang-analyzer-security.ArrayBound)

// Dot products are among these, and so have the same strands, and bits, on every x86 kernel.
static bool fits_avx2(const SmallBatch *batch, int64_t number_bytes) {
    return batch->columns * number_bytes * (batch->is_complex ? 2 : 1) <= (int64_t)sizeof(__m256);
}

static void multiply_small_f32(const SmallBatch *batch) {
    (fits_avx2(batch, sizeof(float)) ? multiply_small_f32_avx2 : small_floats)(batch);
}

static void multiply_small_f64(const SmallBatch *batch) {
    (fits_avx2(batch, sizeof(double)) ? multiply_small_f64_avx2 : small_doubles)(batch);
}

// AMX's registers are 16 rows of 16 words. Four hold a square of sums, two hold a, and two b.
enum { AMX_SIDE = 16, AMX_ROWS = 2 * AMX_SIDE, AMX_ROW_BYTES = 64 };

static const struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} AMX_SHAPES = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

#define ADD_PRODUCTS(sums, a, b)                                                                   \
    if (tile->b_type == TYPE_U8) {                                                                 \
        _tile_dpbsud(sums, a, b);                                                                  \
    } else {                                                                                       \
        _tile_dpbusd(sums, a, b);                                                                  \
    }

// Writes the sums of vectors j and j + 1 of each row. The strip of a has room for all rows.
static void multiply_square(const MicroTile *tile, int64_t words, Words sums[][4], int64_t j) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t word = 0; word < words; word += AMX_SIDE) {
        const char *a = tile->a + word * sizeof(uint32_t);
        const char *b = tile->b + word * tile->b_word_stride + j * AMX_ROW_BYTES;
        _tile_loadd(4, a, tile->a_row_stride);
        _tile_stream_loadd(6, b, tile->b_word_stride);
        ADD_PRODUCTS(0, 4, 6)
        _tile_stream_loadd(7, b + AMX_ROW_BYTES, tile->b_word_stride);
        ADD_PRODUCTS(1, 4, 7)
        _tile_loadd(5, a + AMX_SIDE * tile->a_row_stride, tile->a_row_stride);
        ADD_PRODUCTS(2, 5, 6)
        ADD_PRODUCTS(3, 5, 7)
    }
    _tile_stored(0, &sums[0][j], sizeof *sums);
    _tile_stored(1, &sums[0][j + 1], sizeof *sums);
    _tile_stored(2, &sums[AMX_SIDE][j], sizeof *sums);
    _tile_stored(3, &sums[AMX_SIDE][j + 1], sizeof *sums);
}

static void multiply_whole_registers(const MicroTile *tile, int64_t words) {
    for (int64_t i = 0; i < tile->rows; i++) {
        FOR_EACH (j, 4)
            __builtin_prefetch(tile->sums + i * tile->sums_stride + j * sizeof(Words), 1, 2);
    }
    _Alignas(CACHE_LINE) Words sums[AMX_ROWS][4];
    _tile_loadconfig(&AMX_SHAPES); // each time, as other libraries load their own
    multiply_square(tile, words, sums, 0);
    multiply_square(tile, words, sums, 2);
    _tile_release();
    const MicroTile at = *tile;
    for (int64_t i = 0; i < at.rows; i++) {
        Words *row = (Words *)(at.sums + i * at.sums_stride);
        FOR_EACH (j, 4) row[j] = less_excess(sums[i][j], at, j) + (at.adds ? row[j] : (Words){0});
    }
}

// VNNI takes the end of K, and an a whose rows do not run along K.
static void multiply_i8_amx(const MicroTile *tile) {
    const int words =
        tile->a_word_stride == sizeof(uint32_t) ? tile->words / AMX_SIDE * AMX_SIDE : 0;
    MicroTile rest = *tile;
    if (words > 0) {
        multiply_whole_registers(tile, words);
        rest.a += words * tile->a_word_stride;
        rest.b += words * tile->b_word_stride;
        rest.words -= words;
        rest.adds = true;
        rest.excess = NULL;
    }
    for (int row = 0; row < tile->rows && rest.words > 0; row += TILE_ROWS) {
        rest.rows = tile->rows - row < TILE_ROWS ? tile->rows - row : TILE_ROWS;
        multiply_i8_vnni(&rest);
        rest.a += TILE_ROWS * tile->a_row_stride;
        rest.sums += TILE_ROWS * tile->sums_stride;
    }
}

const Kernel AVX512_KERNELS[] = {
    CPU_ROW("cpu_f32_avx512", TYPE_BIT(TYPE_F32), TYPE_NONE, 1, TYPE_F32, 64, 32, cpu_has_avx512,
            multiply_f32, multiply_thin_f32_avx2, 8, THIN_FLOATS, multiply_small_f32,
            multiply_weight_avx2),
    CPU_ROW("cpu_f64_avx512", TYPE_BIT(TYPE_F64), TYPE_NONE, 1, TYPE_F64, 32, 16, cpu_has_avx512,
            multiply_f64, multiply_thin_f64_avx2, 4, TYPE_BIT(TYPE_F64), multiply_small_f64),
    CPU_ROW("cpu_i8_avx512", BYTES, TYPE_I16, 2, TYPE_I32, 64, 32, cpu_has_avx512, multiply_i8,
            multiply_thin_f32_avx2, 8, BYTES, NULL),
    CPU_ROW("cpu_i8_avx512_vnni", BYTES, TYPE_NONE, 4, TYPE_I32, 64, 128, cpu_has_avx512_vnni,
            multiply_i8_vnni, multiply_thin_f32_avx2, 8, BYTES, NULL),
    HOST_ROW(BACKEND_CPU, AMX_ROWS, "cpu_i8_amx", BYTES, TYPE_NONE, 4, TYPE_I32, 64, 300,
             cpu_has_amx, multiply_i8_amx, multiply_thin_f32_avx2, 8, BYTES, NULL),
    // This one flushes subnormals to zero, so it has no rate: it runs only when it is named.
    CPU_ROW("cpu_bf16_avx512", TYPE_BIT(TYPE_BF16), TYPE_NONE, 2, TYPE_F32, 64, 0,
            cpu_has_avx512_bf16, multiply_bf16, NULL, 0, 0, NULL),
    {0},
};
