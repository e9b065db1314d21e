// AVX2 with FMA and F16C: six rows of two vectors, which leaves four registers for a and b.
#include <immintrin.h>

#include "cpu/kernels/small.h"
#include "cpu/kernels/thin.h"

DEFINE_VECTOR(Floats, float, 32);
DEFINE_VECTOR(Doubles, double, 32);
DEFINE_VECTOR(Words, uint32_t, 32);
DEFINE_VECTOR(Longs, uint64_t, 32);

#define FLOATS(sums, a, b) _mm256_fmadd_ps(a, b, sums)
#define DOUBLES(sums, a, b) _mm256_fmadd_pd(a, b, sums)
#define INTEGERS(sums, a, b) ((sums) + (a) * (b))

// Bytes are widened to 16 bits first, because the instruction that multiplies bytes saturates.
#define PAIRS(sums, a, b) ((sums) + (Words)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))

DEFINE_MICRO_KERNEL(multiply_f32, float, Floats, 2, FLOATS, Floats, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_f64, double, Doubles, 2, DOUBLES, Doubles, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_i8, uint32_t, Words, 2, PAIRS, Words, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_i32, uint32_t, Words, 2, INTEGERS, Words, UNCHANGED)
DEFINE_MICRO_KERNEL(multiply_i64, uint64_t, Longs, 2, INTEGERS, Longs, UNCHANGED)

static ALWAYS_INLINE Floats load_floats(const char *from, Type type) {
    const __m128i *narrow = (const __m128i *)from;
    switch (type) {
    case TYPE_F16: return _mm256_cvtph_ps(_mm_loadu_si128(narrow));
    case TYPE_BF16:
        return (Floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(narrow)), 16);
    case TYPE_I8: return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(narrow)));
    case TYPE_U8: return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(narrow)));
    default: return *(const Floats *)from;
    }
}

DEFINE_THIN_KERNEL(thin_floats, float, Floats, FLOATS, load_floats)
DEFINE_THIN_KERNEL(thin_doubles, double, Doubles, DOUBLES, LOAD_DOUBLES)

void multiply_thin_f32_avx2(const ThinStep *step) { WITH_EACH_THIN_TYPE(thin_floats, step); }
void multiply_thin_f64_avx2(const ThinStep *step) { thin_doubles(step, TYPE_F64, 8); }

static ALWAYS_INLINE __m256i mask_of_first(int64_t bytes) {
    static const int32_t WORDS[] = {-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0};
    return _mm256_loadu_si256((const __m256i *)((const char *)WORDS + sizeof(__m256i) - bytes));
}

#define FIRST_FLOATS(from, count)                                                                  \
    _mm256_maskload_ps((const float *)(from), mask_of_first(4 * (count)))
#define FIRST_DOUBLES(from, count)                                                                 \
    _mm256_maskload_pd((const double *)(from), mask_of_first(8 * (count)))
DEFINE_STORE_FIRST(store_floats, float, Floats)
DEFINE_STORE_FIRST(store_doubles, double, Doubles)
DEFINE_SMALL_KERNEL(small_floats, float, Floats, FLOATS, FIRST_FLOATS, store_floats)
DEFINE_SMALL_KERNEL(small_doubles, double, Doubles, DOUBLES, FIRST_DOUBLES, store_doubles)

void multiply_small_f32_avx2(const SmallBatch *batch) { small_floats(batch); }
void multiply_small_f64_avx2(const SmallBatch *batch) { small_doubles(batch); }

const Kernel AVX2_KERNELS[] = {
    CPU_ROW("cpu_f32_avx2", TYPE_BIT(TYPE_F32), TYPE_NONE, 1, TYPE_F32, 16, 16, cpu_has_avx2,
            multiply_f32, multiply_thin_f32_avx2, 8, THIN_FLOATS, multiply_small_f32_avx2,
            multiply_weight_avx2),
    CPU_ROW("cpu_f64_avx2", TYPE_BIT(TYPE_F64), TYPE_NONE, 1, TYPE_F64, 8, 8, cpu_has_avx2,
            multiply_f64, multiply_thin_f64_avx2, 4, TYPE_BIT(TYPE_F64), multiply_small_f64_avx2),
    CPU_ROW("cpu_i8_avx2", BYTES, TYPE_I16, 2, TYPE_I32, 16, 24, cpu_has_avx2, multiply_i8,
            multiply_thin_f32_avx2, 8, BYTES, NULL),
    CPU_ROW("cpu_i32_avx2", TYPE_BIT(TYPE_I32), TYPE_NONE, 1, TYPE_I32, 16, 5, cpu_has_avx2,
            multiply_i32, NULL, 0, 0, NULL),
    CPU_ROW("cpu_i64_avx2", TYPE_BIT(TYPE_I64), TYPE_NONE, 1, TYPE_I64, 8, 2, cpu_has_avx2,
            multiply_i64, NULL, 0, 0, NULL),
    {0},
};
