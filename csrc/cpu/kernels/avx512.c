// AVX-512: six rows of four vectors, in 24 of the 32 registers. The compiler uses VNNI and BF16
// only where they are named, so the kernels that do without them can share the file.
#include <immintrin.h>

#include "cpu/kernels/tile.h"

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

const Kernel AVX512_KERNELS[] = {
    CPU_ROW("cpu_f32_avx512", TYPE_BIT(TYPE_F32), TYPE_NONE, 1, TYPE_F32, 64, 32, cpu_has_avx512,
            multiply_f32, multiply_thin_f32_avx2, 8, THIN_FLOATS),
    CPU_ROW("cpu_f64_avx512", TYPE_BIT(TYPE_F64), TYPE_NONE, 1, TYPE_F64, 32, 16, cpu_has_avx512,
            multiply_f64, multiply_thin_f64_avx2, 4, TYPE_BIT(TYPE_F64)),
    CPU_ROW("cpu_i8_avx512", BYTES, TYPE_I16, 2, TYPE_I32, 64, 32, cpu_has_avx512, multiply_i8,
            multiply_thin_f32_avx2, 8, BYTES),
    CPU_ROW("cpu_i8_avx512_vnni", BYTES, TYPE_NONE, 4, TYPE_I32, 64, 128, cpu_has_avx512_vnni,
            multiply_i8_vnni, multiply_thin_f32_avx2, 8, BYTES),
    // This one flushes subnormals to zero, so it has no rate: it runs only when it is named.
    CPU_ROW("cpu_bf16_avx512", TYPE_BIT(TYPE_BF16), TYPE_NONE, 2, TYPE_F32, 64, 0,
            cpu_has_avx512_bf16, multiply_bf16, NULL, 0, 0),
    {0},
};
