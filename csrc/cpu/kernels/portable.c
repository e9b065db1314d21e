// Kernels in the compiler's generic 16-byte vectors, which become SSE2 or NEON with no flags.
// Six rows of two vectors fill twelve of the sixteen registers that x86 has.
#include "base/integers.h"
#include "base/minifloat.h"
#include "cpu/kernels/small.h"
#include "cpu/kernels/thin.h"

DEFINE_VECTOR(Floats, float, 16);
DEFINE_VECTOR(Doubles, double, 16);
DEFINE_VECTOR(SignedWords, int32_t, 16);
DEFINE_VECTOR(Words, uint32_t, 16); // unsigned, so that sums wrap
DEFINE_VECTOR(Longs, uint64_t, 16);

#define MULTIPLY_ADD(sums, a, b) ((sums) + (a) * (b))

DEFINE_MICRO_KERNEL(multiply_f32, float, Floats, 2, MULTIPLY_ADD, Floats, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_f64, double, Doubles, 2, MULTIPLY_ADD, Doubles, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_i32, uint32_t, Words, 2, MULTIPLY_ADD, Words, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_i64, uint64_t, Longs, 2, MULTIPLY_ADD, Longs, UNCHANGED)

// SSE2 cannot multiply 32-bit integers, but float32 holds one step's sum of 8-bit products exactly.
_Static_assert(255 * 255 * STEP_WORDS <= 1 << 24, "a step's sum must be exact in float32");
#define TO_WORDS(sums, tile, j) ((Words) __builtin_convertvector(sums, SignedWords))
DEFINE_MICRO_KERNEL(multiply_i8, float, Floats, 2, MULTIPLY_ADD, Words, TO_WORDS)

void multiply_i8_portable(const MicroTile *tile) { multiply_i8(tile); }

// Rounds the running sums to float16 after every 16 products, as tensor cores do.
static void multiply_f16_sum16(const MicroTile *tile) {
    enum { GROUP = 16, COLUMNS = 8 };
    MicroTile group = *tile;
    for (int left = tile->words; left > 0; left -= GROUP) {
        group.words = (int)min(left, GROUP);
        multiply_f32(&group);
        for (int i = 0; i < tile->rows; i++) {
            float *row = (float *)(tile->sums + i * tile->sums_stride);
            for (int j = 0; j < COLUMNS; j++)
                row[j] = minifloat_decode(FLOAT16, minifloat_encode(FLOAT16, row[j]));
        }
        group.a += GROUP * tile->a_word_stride;
        group.b += GROUP * tile->b_word_stride;
        group.adds = true;
    }
}

static ALWAYS_INLINE Floats load_floats(const char *from, Type type) {
    if (type == TYPE_F32) return *(const Floats *)from;
    Floats floats = {0};
    FOR_EACH (i, 4) {
        if (type == TYPE_F16) floats[i] = minifloat_decode(FLOAT16, ((const uint16_t *)from)[i]);
        if (type == TYPE_BF16) floats[i] = minifloat_decode(BFLOAT16, ((const uint16_t *)from)[i]);
        if (type == TYPE_I8) floats[i] = ((const int8_t *)from)[i];
        if (type == TYPE_U8) floats[i] = ((const uint8_t *)from)[i];
    }
    return floats;
}

DEFINE_THIN_KERNEL(thin_floats, float, Floats, MULTIPLY_ADD, load_floats)
DEFINE_THIN_KERNEL(thin_doubles, double, Doubles, MULTIPLY_ADD, LOAD_DOUBLES)

static void thin_f32(const ThinStep *step) { WITH_EACH_THIN_TYPE(thin_floats, step); }
static void thin_f64(const ThinStep *step) { thin_doubles(step, TYPE_F64, 8); }

static ALWAYS_INLINE Floats first_floats(const char *from, int64_t count) {
    if (count == 4) return *(const Floats *)from;
    const float *x = (const float *)from;
    return (Floats){count > 0 ? x[0] : 0, count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, 0};
}

static ALWAYS_INLINE Doubles first_doubles(const char *from, int64_t count) {
    return count == 2 ? *(const Doubles *)from : (Doubles){count ? *(const double *)from : 0, 0};
}

DEFINE_STORE_FIRST(store_floats, float, Floats)
DEFINE_STORE_FIRST(store_doubles, double, Doubles)
DEFINE_SMALL_KERNEL(small_f32, float, Floats, MULTIPLY_ADD, first_floats, store_floats)
DEFINE_SMALL_KERNEL(small_f64, double, Doubles, MULTIPLY_ADD, first_doubles, store_doubles)

const Kernel PORTABLE_KERNELS[] = {
    CPU_ROW("cpu_f32_portable", TYPE_BIT(TYPE_F32), TYPE_NONE, 1, TYPE_F32, 8, 6, NULL,
            multiply_f32, thin_f32, 4, THIN_FLOATS, small_f32),
    CPU_ROW("cpu_f64_portable", TYPE_BIT(TYPE_F64), TYPE_NONE, 1, TYPE_F64, 4, 3, NULL,
            multiply_f64, thin_f64, 2, TYPE_BIT(TYPE_F64), small_f64),
    CPU_ROW("cpu_f16_sum16_portable", TYPE_BIT(TYPE_F16), TYPE_F32, 1, TYPE_F16, 8, 2, NULL,
            multiply_f16_sum16, NULL, 0, 0, NULL),
    CPU_ROW("cpu_i8_portable", BYTES, TYPE_F32, 1, TYPE_I32, 8, 6, NULL, multiply_i8, thin_f32, 4,
            BYTES, NULL),
    CPU_ROW("cpu_i32_portable", TYPE_BIT(TYPE_I32), TYPE_NONE, 1, TYPE_I32, 8, 2, NULL,
            multiply_i32, NULL, 0, 0, NULL),
    CPU_ROW("cpu_i64_portable", TYPE_BIT(TYPE_I64), TYPE_NONE, 1, TYPE_I64, 4, 1, NULL,
            multiply_i64, NULL, 0, 0, NULL),
    {0},
};
