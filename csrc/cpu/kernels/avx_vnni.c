// VNNI on 32-byte vectors, as in laptops that lack AVX-512.
#include <immintrin.h>

#include "cpu/kernels/tile.h"

DEFINE_VECTOR(Words, uint32_t, 32);

#define DOT(sums, x, y)                                                                            \
    ((Words)_mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(x), (__m256i)(y)))

DEFINE_VNNI_KERNEL(multiply_i8, Words, 2, DOT)

const Kernel AVX_VNNI_KERNELS[] = {
    CPU_ROW("cpu_i8_avx_vnni", BYTES, TYPE_NONE, 4, TYPE_I32, 16, 64, cpu_has_avx_vnni, multiply_i8,
            multiply_thin_f32_avx2, 8, BYTES, NULL),
    {0},
};
