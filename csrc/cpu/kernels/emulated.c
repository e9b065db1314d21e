// The emulated back end: the sums of Hopper's tensor cores, bit for bit. The model is in
// docs/reference/reproducibility.md. It runs in float64, which holds every product and every
// group's total exactly.
#include <math.h>

#include "base/minifloat.h"
#include "cpu/kernels/kernels.h"

enum { ROWS = 24, COLUMNS = 16, LARGEST_GROUP = 32 };

// The wgmma kernel takes K this many groups at a time, and fills up the last step with zeros.
enum { GROUPS_IN_STEP = 4 };

// However small a group's terms are, they are aligned to no less than this.
static const double LEAST_ALIGNMENT = 0x1p-133;

typedef struct {
    int group;     // products that one instruction adds to the sum
    int aligned;   // fraction bits that each term keeps, below the group's largest exponent
    int kept;      // fraction bits of the total, which is chopped; 0 rounds it to float16
    bool promotes; // each step starts from zero, and is added to the sum in float32
    Type types[2]; // of the instruction's operands: the first that holds the caller's
} Model;

// A term is aligned by its exponent field, so a subnormal counts as its type's least normal number.
typedef struct {
    double value;
    double finite; // 0 in place of infinity and NaN
    double unit;   // 2 to the exponent; 0 for a zero, which takes no part
} Factor;

static double with_bits(double x, uint64_t mask) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= mask;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static double larger_of(double x, double y) { return x > y ? x : y; }

static double least_normal(Type type) {
    return ldexp(1, 2 - (1 << (TYPES[type].exponent_bits - 1)));
}

static Factor take_apart(double value, double least_unit) {
    const double finite = isfinite(value) ? value : 0;
    const double unit = larger_of(with_bits(finite, UINT64_C(0x7FF) << 52), least_unit);
    return (Factor){value, finite, finite == 0 ? 0 : unit};
}

// One group of a column of b, for all columns side by side.
typedef struct {
    double value[LARGEST_GROUP][COLUMNS], finite[LARGEST_GROUP][COLUMNS],
        unit[LARGEST_GROUP][COLUMNS];
} Columns;

static float round_total(const Model *model, double total, double least_unit) {
    if (model->kept == 0) {
        const double anchor = take_apart(total, least_unit).unit * 0x1.8p42;
        const float nearest = (float)(total + anchor - anchor);
        return minifloat_decode(FLOAT16, minifloat_encode(FLOAT16, nearest));
    }
    if (fabs(total) >= 0x1p128) return (float)copysign(INFINITY, total);
    if (fabs(total) >= least_unit) return (float)with_bits(total, UINT64_MAX << (52 - model->kept));
    const double last_digit = ldexp(least_unit, -model->kept);
    return (float)(trunc(total / last_digit) * last_digit);
}

static void add_group(const Model *model, float sums[COLUMNS], const Factor a[], const Columns *b,
                      double least_unit) {
    double top[COLUMNS], unaligned[COLUMNS], scale[COLUMNS], digits[COLUMNS];
    for (int j = 0; j < COLUMNS; j++) {
        top[j] = larger_of(take_apart(sums[j], least_unit).unit, LEAST_ALIGNMENT);
        unaligned[j] = sums[j];
    }
    for (int k = 0; k < model->group; k++) {
        for (int j = 0; j < COLUMNS; j++) {
            top[j] = larger_of(top[j], a[k].unit * b->unit[k][j]);
            unaligned[j] += a[k].value * b->value[k][j];
        }
    }
    for (int j = 0; j < COLUMNS; j++) {
        scale[j] = (1 << model->aligned) / top[j];
        digits[j] = (int32_t)(take_apart(sums[j], least_unit).finite * scale[j]);
    }
    for (int k = 0; k < model->group; k++) {
        for (int j = 0; j < COLUMNS; j++)
            digits[j] += (int32_t)(a[k].finite * b->finite[k][j] * scale[j]);
    }
    for (int j = 0; j < COLUMNS; j++) {
        // Adding zero takes a zero's sign away.
        sums[j] = isfinite(unaligned[j])
                      ? round_total(model, digits[j] / scale[j], least_unit) + 0.0F
                      : (float)unaligned[j];
    }
}

static double least_unit_of_operand(const Model *model, Type type) {
    return least_normal(model->types[!type_holds(model->types[0], type)]);
}

static float word_at(const MicroTile *tile, const char *line, int k, int64_t stride) {
    float word = 0;
    if (k < tile->words) memcpy(&word, line + k * stride, sizeof word);
    return word;
}

static void add_step(const Model *model, const MicroTile *tile, int first,
                     float sums[ROWS][COLUMNS]) {
    const double least_of_a = least_unit_of_operand(model, tile->a_type),
                 least_of_b = least_unit_of_operand(model, tile->b_type),
                 least_of_sum = least_normal(model->kept ? TYPE_F32 : TYPE_F16);
    for (int group = 0; group < GROUPS_IN_STEP; group++, first += model->group) {
        Columns b;
        for (int k = 0; k < model->group; k++) {
            for (int j = 0; j < COLUMNS; j++) {
                const Factor factor = take_apart(
                    word_at(tile, tile->b + j * sizeof(float), first + k, tile->b_word_stride),
                    least_of_b);
                b.value[k][j] = factor.value;
                b.finite[k][j] = factor.finite;
                b.unit[k][j] = factor.unit;
            }
        }
        for (int i = 0; i < tile->rows; i++) {
            Factor a[LARGEST_GROUP];
            const char *row = tile->a + i * tile->a_row_stride;
            for (int k = 0; k < model->group; k++)
                a[k] = take_apart(word_at(tile, row, first + k, tile->a_word_stride), least_of_a);
            add_group(model, sums[i], a, &b, least_of_sum);
        }
    }
}

// Unlike other micro-kernels, it goes on from the sums that are there.
static void multiply(const Model *model, const MicroTile *tile) {
    float sums[ROWS][COLUMNS] = {0};
    for (int i = 0; i < tile->rows && tile->adds; i++)
        memcpy(sums[i], tile->sums + i * tile->sums_stride, sizeof sums[i]);
    for (int first = 0; first < tile->words; first += GROUPS_IN_STEP * model->group) {
        float partial[ROWS][COLUMNS] = {0};
        add_step(model, tile, first, model->promotes ? partial : sums);
        for (int i = 0; i < tile->rows && model->promotes; i++) {
            for (int j = 0; j < COLUMNS; j++) sums[i][j] += partial[i][j];
        }
    }
    for (int i = 0; i < tile->rows; i++) {
        for (int j = 0; j < COLUMNS; j++) sums[i][j] = with_gpus_nan(sums[i][j]);
        memcpy(tile->sums + i * tile->sums_stride, sums[i], sizeof sums[i]);
    }
}

#define DEFINE_MODEL(name, ...)                                                                    \
    static void name(const MicroTile *tile) { multiply(&(const Model){__VA_ARGS__}, tile); }

DEFINE_MODEL(multiply_fp8, 32, 13, 13, true, {TYPE_E4M3, TYPE_E5M2})
DEFINE_MODEL(multiply_f16, 16, 25, 23, false, {TYPE_F16})
DEFINE_MODEL(multiply_f16_sum16, 16, 25, 0, false, {TYPE_F16})
DEFINE_MODEL(multiply_bf16, 16, 25, 23, false, {TYPE_BF16})
DEFINE_MODEL(multiply_tf32, 8, 25, 23, false, {TYPE_TF32})

#define FLOAT_ROW(name, operands, sum, rate, function)                                             \
    HOST_ROW(BACKEND_EMULATED, ROWS, name, operands, TYPE_F32, 1, sum, COLUMNS, rate, NULL,        \
             function, NULL, 0, 0, NULL)

// Of the rows that hold the operands, wgmma takes the narrowest. The rates keep that order.
const Kernel EMULATED_KERNELS[] = {
    FLOAT_ROW("emulated_fp8", TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_E5M2), TYPE_F32, 0.5F,
              multiply_fp8),
    FLOAT_ROW("emulated_f16", TYPE_BIT(TYPE_F16), TYPE_F32, 0.4F, multiply_f16),
    FLOAT_ROW("emulated_f16_sum16", TYPE_BIT(TYPE_F16), TYPE_F16, 0.3F, multiply_f16_sum16),
    FLOAT_ROW("emulated_bf16", TYPE_BIT(TYPE_BF16), TYPE_F32, 0.39F, multiply_bf16),
    FLOAT_ROW("emulated_tf32", TYPE_BIT(TYPE_TF32), TYPE_F32, 0.3F, multiply_tf32),
    // Integer sums are exact, so any kernel will do.
    HOST_ROW(BACKEND_EMULATED, TILE_ROWS, "emulated_i8", BYTES, TYPE_F32, 1, TYPE_I32, 8, 6, NULL,
             multiply_i8_portable, NULL, 0, 0, NULL),
    {0},
};
