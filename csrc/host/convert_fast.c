#include "host/convert_fast.h"

#include "base/minifloat.h"

#define DEFINE_WIDENING(name, To, From, expression)                                                \
    static bool name(void *restrict to, const void *restrict from, int64_t count) {                \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const From x = ((const From *)from)[i];                                                \
            ((To *)to)[i] = (To)(expression);                                                      \
        }                                                                                          \
        return false;                                                                              \
    }

DEFINE_WIDENING(bf16_to_f32, uint32_t, uint16_t, (uint32_t)x << 16)
DEFINE_WIDENING(f32_to_f64, double, float, x)
DEFINE_WIDENING(i8_to_f32, float, int8_t, x)
DEFINE_WIDENING(u8_to_f32, float, uint8_t, x)
DEFINE_WIDENING(i8_to_i16, int16_t, int8_t, x)
DEFINE_WIDENING(u8_to_i16, int16_t, uint8_t, x)

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>

enum { LANES = 8 };

__attribute__((target("avx2,f16c"))) static bool
f16_to_f32(void *restrict to, const void *restrict from, int64_t count) {
    const uint16_t *halves = from;
    float *floats = to;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        _mm256_storeu_ps(floats + i,
                         _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + i))));
    }
    for (; i < count; i++) floats[i] = _cvtsh_ss(halves[i]);
    return false;
}

__attribute__((target("avx2,f16c"))) static bool
f32_to_f16(void *restrict to, const void *restrict from, int64_t count) {
    const float *floats = from;
    uint16_t *halves = to;
    const __m256 first_too_large = _mm256_set1_ps(65520), infinity = _mm256_set1_ps(INFINITY);
    __m256 overflows = _mm256_setzero_ps();
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const __m256 x = _mm256_loadu_ps(floats + i),
                     size = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x);
        _mm_storeu_si128((__m128i *)(halves + i), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
        overflows =
            _mm256_or_ps(overflows, _mm256_and_ps(_mm256_cmp_ps(size, first_too_large, _CMP_GE_OQ),
                                                  _mm256_cmp_ps(size, infinity, _CMP_LT_OQ)));
    }
    return minifloat_encode_all(FLOAT16, halves + i, floats + i, count - i) ||
           _mm256_movemask_ps(overflows);
}

#define DEFINE_ENCODING(name, format)                                                              \
    __attribute__((target("avx2"), flatten)) static bool name(                                     \
        void *restrict to, const void *restrict from, int64_t count) {                             \
        return minifloat_encode_all(format, to, from, count);                                      \
    }

DEFINE_ENCODING(f32_to_bf16, BFLOAT16)
DEFINE_ENCODING(f32_to_tf32, TF32)
#endif

FastConversion *fast_conversion(Type to, Type from) {
#ifdef __x86_64__
    // Every CPU with AVX2 has F16C, which not every compiler can ask about.
    if (__builtin_cpu_supports("avx2")) {
        if (to == TYPE_F32 && from == TYPE_F16) return f16_to_f32;
        if (to == TYPE_F16 && from == TYPE_F32) return f32_to_f16;
        if (to == TYPE_BF16 && from == TYPE_F32) return f32_to_bf16;
        if (to == TYPE_TF32 && from == TYPE_F32) return f32_to_tf32;
    }
#endif
    if (to == TYPE_F32 && from == TYPE_BF16) return bf16_to_f32;
    if (to == TYPE_F64 && from == TYPE_F32) return f32_to_f64;
    if (from == TYPE_I8) return to == TYPE_F32 ? i8_to_f32 : to == TYPE_I16 ? i8_to_i16 : NULL;
    if (from == TYPE_U8) return to == TYPE_F32 ? u8_to_f32 : to == TYPE_I16 ? u8_to_i16 : NULL;
    return NULL;
}
