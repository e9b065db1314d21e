#include "core/convert_fast.h"

#include "core/minifloat.h"

#define DEFINE_WIDENING(name, To, From, expression)                                                \
    static bool name(void *restrict to, const void *restrict from, int64_t count) {                \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const From x = ((const From *)from)[i];                                                \
            ((To *)to)[i] = (To)(expression);                                                      \
        }                                                                                          \
        return false;                                                                              \
    }

DEFINE_WIDENING(bf16_to_f32, uint32_t, uint16_t, (uint32_t)x << 16)
DEFINE_WIDENING(i8_to_f32, float, int8_t, x)
DEFINE_WIDENING(u8_to_f32, float, uint8_t, x)
DEFINE_WIDENING(i8_to_i16, int16_t, int8_t, x)
DEFINE_WIDENING(u8_to_i16, int16_t, uint8_t, x)

#ifdef __x86_64__
#include <immintrin.h>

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
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        _mm_storeu_si128((__m128i *)(halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(floats + i), _MM_FROUND_TO_NEAREST_INT));
    }
    for (; i < count; i++) halves[i] = (uint16_t)minifloat_encode(FLOAT16, floats[i]);

    const uint32_t first_too_large = float_bits(65520);
    unsigned overflowed = 0;
    for (i = 0; i < count; i++) {
        overflowed |= (float_bits(floats[i]) & INT32_MAX) - first_too_large <
                      FLOAT32_INFINITY - first_too_large;
    }
    return overflowed;
}
#endif

FastConversion *fast_conversion(Type to, Type from) {
#ifdef __x86_64__
    // Every CPU with AVX2 has F16C, which not every compiler can ask about.
    if (to == TYPE_F32 && from == TYPE_F16 && __builtin_cpu_supports("avx2")) return f16_to_f32;
    if (to == TYPE_F16 && from == TYPE_F32 && __builtin_cpu_supports("avx2")) return f32_to_f16;
#endif
    if (to == TYPE_F32 && from == TYPE_BF16) return bf16_to_f32;
    if (from == TYPE_I8) return to == TYPE_F32 ? i8_to_f32 : to == TYPE_I16 ? i8_to_i16 : NULL;
    if (from == TYPE_U8) return to == TYPE_F32 ? u8_to_f32 : to == TYPE_I16 ? u8_to_i16 : NULL;
    return NULL;
}
