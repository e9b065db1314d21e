// Micro-kernels in the compiler's generic 16-byte vectors, which become SSE2 or NEON with no flags.
// Six rows of two vectors fill twelve of the sixteen registers that x86 has.
#include "core/minifloat.h"
#include "cpu/cpu.h"

enum { ROWS = 6, VECTORS = 2, VECTOR_BYTES = 16, DEPTH = 256 };

typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t SignedWords __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES))); // unsigned, so that sums wrap
typedef uint64_t Longs __attribute__((vector_size(VECTOR_BYTES)));

#define FOR_EACH_VECTOR                                                                            \
    for (int i = 0; i < ROWS; i++)                                                                 \
        for (int j = 0; j < VECTORS; j++)

// Multiplies two panels into `tile`, and then runs `update` on each vector `*sum` of the sums.
#define DEFINE_MICRO_KERNEL(name, Number, Vector, SumVector, update)                               \
    static void name(int depth, const void *a, const void *b, void *sums, int64_t pitch) {         \
        Vector tile[ROWS][VECTORS] = {0};                                                          \
        for (int k = 0; k < depth; k++) {                                                          \
            FOR_EACH_VECTOR {                                                                      \
                tile[i][j] +=                                                                      \
                    ((const Number *)a)[k * ROWS + i] * ((const Vector *)b)[k * VECTORS + j];      \
            }                                                                                      \
        }                                                                                          \
        FOR_EACH_VECTOR {                                                                          \
            __typeof__(SumVector) *sum = (SumVector *)((Number *)sums + i * pitch) + j;            \
            *sum += (update);                                                                      \
        }                                                                                          \
    }

DEFINE_MICRO_KERNEL(multiply_f32, float, Floats, Floats, tile[i][j])
DEFINE_MICRO_KERNEL(multiply_f64, double, Doubles, Doubles, tile[i][j])
DEFINE_MICRO_KERNEL(multiply_i32, uint32_t, Words, Words, tile[i][j])
DEFINE_MICRO_KERNEL(multiply_i64, uint64_t, Longs, Longs, tile[i][j])

// SSE2 cannot multiply 32-bit integers, but float32 holds one step's sum of 8-bit products exactly.
_Static_assert(255 * 255 * DEPTH <= 1 << 24, "a step's sum must be exact in float32");
DEFINE_MICRO_KERNEL(multiply_i8, float, Floats, Words,
                    (Words) __builtin_convertvector(tile[i][j], SignedWords))

// Rounds the running sums to float16 after every 16 products, as tensor cores do.
static void multiply_f16_sum16(int depth, const void *a, const void *b, void *sums, int64_t pitch) {
    enum { GROUP = 16, COLUMNS = VECTORS * VECTOR_BYTES / sizeof(float) };
    for (int64_t k = 0; k < depth; k += GROUP) {
        multiply_f32(depth - k < GROUP ? (int)(depth - k) : GROUP, (const float *)a + k * ROWS,
                     (const float *)b + k * COLUMNS, sums, pitch);
        for (int i = 0; i < ROWS; i++) {
            float *row = (float *)sums + i * pitch;
            for (int j = 0; j < COLUMNS; j++) {
                row[j] = minifloat_decode(FLOAT16, minifloat_encode(FLOAT16, row[j]));
            }
        }
    }
}

#define ROW(suffix, operands, packed, Number, sum, speed)                                          \
    {                                                                                              \
        .name = "cpu_" #suffix "_portable", .backend = BACKEND_CPU, .operand_types = (operands),   \
        .packed_type = (packed), .sum_type = (sum), .tile_m = ROWS,                                \
        .tile_n = VECTORS * (int)(VECTOR_BYTES / sizeof(Number)), .tile_k = DEPTH,                 \
        .rate = (speed), .cpu = {cpu_drive, multiply_##suffix}                                     \
    }

static const Kernel PORTABLE_KERNELS[] = {
    ROW(f32, TYPE_BIT(TYPE_F32), TYPE_NONE, float, TYPE_F32, 6),
    ROW(f64, TYPE_BIT(TYPE_F64), TYPE_NONE, double, TYPE_F64, 3),
    ROW(f16_sum16, TYPE_BIT(TYPE_F16), TYPE_F32, float, TYPE_F16, 2),
    ROW(i8, TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), TYPE_F32, float, TYPE_I32, 6),
    ROW(i32, TYPE_BIT(TYPE_I32), TYPE_NONE, int32_t, TYPE_I32, 2),
    ROW(i64, TYPE_BIT(TYPE_I64), TYPE_NONE, int64_t, TYPE_I64, 1),
    {0},
};

void cpu_register_kernels(void) { kernels_register(PORTABLE_KERNELS); }
