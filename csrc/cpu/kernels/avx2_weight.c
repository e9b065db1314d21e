// Widens a row of a weight in registers, and multiplies it by a few rows of x.
#include <immintrin.h>

#include "cpu/kernels/tile.h"
#include "problem/formulas/quantization.h"

enum { LANES = 8, VECTORS = GROUP_UNIT / LANES, MOST_ROWS = 4, BYTES_AHEAD = 4096 };

// Shifted into float16's bits, a float8 is its value over 256. Only a NaN needs more.
static ALWAYS_INLINE __m256 widen_float8(__m128i bytes) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(bytes), 7);
    const __m128i half = _mm_and_si128(shifted, _mm_set1_epi16((short)0xBF80));
    const __m128i is_nan =
        _mm_cmpeq_epi16(_mm_slli_epi16(half, 2), _mm_set1_epi16((short)(0x3F80 << 2)));
    return _mm256_cvtph_ps(_mm_or_si128(half, is_nan)) * 256;
}

static ALWAYS_INLINE __m256i widen_integers(const char *unit, Type type, int64_t vector) {
    if (type == TYPE_I8)
        return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(unit + vector * LANES)));
    int32_t words[LANES], to_top[LANES];
    FOR_EACH (lane, LANES) {
        words[lane] = int4_word((int)lane);
        to_top[lane] = 28 - int4_shift((int)(vector * LANES + lane));
    }
    const __m256i spread =
        _mm256_permutevar8x32_epi32(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)unit)),
                                    _mm256_loadu_si256((const __m256i *)words));
    return _mm256_srai_epi32(_mm256_sllv_epi32(spread, _mm256_loadu_si256((const __m256i *)to_top)),
                             28);
}

static ALWAYS_INLINE __m256 widen(const char *unit, Type type, int64_t vector, __m256i zero) {
    if (type == TYPE_E4M3)
        return widen_float8(_mm_loadl_epi64((const __m128i *)(unit + vector * LANES)));
    return _mm256_cvtepi32_ps(_mm256_sub_epi32(widen_integers(unit, type, vector), zero));
}

// A row's sum over a group is in two vectors of strands, however many rows there are.
static ALWAYS_INLINE void add_dots(const WeightDots *dots, const Type TYPE, const bool HAS_ZEROS,
                                   int64_t first_row, const int64_t ROWS) {
    __m256 totals[MOST_ROWS] = {0};
    const char *unit = dots->values;
    const float *x = dots->x + first_row * dots->x_pitch;
    for (int group = 0, index = 0; index < dots->units; group++) {
        const int64_t end =
            min(dots->units_of_first_group + group * dots->units_of_group, dots->units);
        const __m256i zero = _mm256_set1_epi32(HAS_ZEROS ? dots->zeros[group] : 0);
        __m256 strands[MOST_ROWS][2] = {0};
        for (; index < end; index++) {
            _mm_prefetch(unit + BYTES_AHEAD, _MM_HINT_T1);
            FOR_EACH (vector, VECTORS) {
                const __m256 values = widen(unit, TYPE, vector, zero);
                FOR_EACH (row, ROWS) {
                    const __m256 of_x = _mm256_loadu_ps(x + row * dots->x_pitch + vector * LANES);
                    strands[row][vector % 2] =
                        _mm256_fmadd_ps(of_x, values, strands[row][vector % 2]);
                }
            }
            unit += stored_bytes(TYPE, GROUP_UNIT);
            x += GROUP_UNIT;
        }
        const __m256 scale = _mm256_set1_ps(dots->scales[group]);
        FOR_EACH (row, ROWS)
            totals[row] = _mm256_fmadd_ps(strands[row][0] + strands[row][1], scale, totals[row]);
    }
    FOR_EACH (row, ROWS) {
        const __m128 four =
            _mm256_castps256_ps128(totals[row]) + _mm256_extractf128_ps(totals[row], 1);
        dots->sums[first_row + row] += (four[0] + four[2]) + (four[1] + four[3]);
    }
}

static ALWAYS_INLINE void add_all_dots(const WeightDots *dots, const Type TYPE,
                                       const bool HAS_ZEROS) {
    int64_t row = 0;
    for (; row + MOST_ROWS <= dots->rows; row += MOST_ROWS)
        add_dots(dots, TYPE, HAS_ZEROS, row, MOST_ROWS);
    for (; row + 2 <= dots->rows; row += 2) add_dots(dots, TYPE, HAS_ZEROS, row, 2);
    if (row < dots->rows) add_dots(dots, TYPE, HAS_ZEROS, row, 1);
}

void multiply_weight_avx2(const WeightDots *dots) {
    if (dots->type == TYPE_E4M3) add_all_dots(dots, TYPE_E4M3, false);
    if (dots->type == TYPE_I8 && dots->zeros) add_all_dots(dots, TYPE_I8, true);
    if (dots->type == TYPE_I8 && !dots->zeros) add_all_dots(dots, TYPE_I8, false);
    if (dots->type == TYPE_I4 && dots->zeros) add_all_dots(dots, TYPE_I4, true);
    if (dots->type == TYPE_I4 && !dots->zeros) add_all_dots(dots, TYPE_I4, false);
}
