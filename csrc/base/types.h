// The type table.
#pragma once

#include <stdbool.h>

// Narrow types come first: promotion takes the first one that is wide enough.
typedef enum {
    TYPE_BOOL,
    TYPE_I4, // only of a quantized weight's values, whose array is of bytes
    TYPE_I8,
    TYPE_U8,
    TYPE_I16,
    TYPE_U16,
    TYPE_I32,
    TYPE_U32,
    TYPE_I64,
    TYPE_U64,
    TYPE_E4M3,
    TYPE_E5M2,
    TYPE_F16,
    TYPE_BF16,
    TYPE_TF32, // a float32 with only 10 fraction bits; never the type of a caller's array
    TYPE_F32,
    TYPE_F64,
    TYPE_C64,
    TYPE_C128,
    TYPE_COUNT,
    TYPE_NONE = TYPE_COUNT,
} Type;

typedef unsigned TypeSet;
#define TYPE_BIT(type) (1U << (type))

typedef struct {
    const char *name; // NumPy's or ml_dtypes' name
    int size;
    char kind;         // as in NumPy: 'b', 'i', 'u', 'f' or 'c'
    int digits;        // binary digits of an integer's magnitude or a float part's significand
    int exponent_bits; // 0 for integers
    int dlpack_code;
    bool in_numpy; // false for the types that ml_dtypes adds
    Type sum;      // what products of two such values are summed in
} TypeInfo;

extern const TypeInfo TYPES[TYPE_COUNT];

static inline int type_size(Type type) { return TYPES[type].size; }
static inline const char *type_name(Type type) { return TYPES[type].name; }
static inline bool type_is_float(Type type) { return TYPES[type].kind == 'f'; }

static inline bool type_is_of_arrays(Type type) { return type != TYPE_I4 && type != TYPE_TF32; }

static inline bool type_is_complex(Type type) { return type == TYPE_C64 || type == TYPE_C128; }
static inline bool type_is_integer(Type type) { return type <= TYPE_U64; } // or bool

// A real type is its own part, and so is TYPE_NONE.
static inline Type type_part(Type type) {
    return type == TYPE_C64 ? TYPE_F32 : type == TYPE_C128 ? TYPE_F64 : type;
}
static inline Type type_complex(Type part) { return part == TYPE_F64 ? TYPE_C128 : TYPE_C64; }

// Whether every value of `narrow` is also a value of `wide`.
bool type_holds(Type wide, Type narrow);

// The result type of numpy.matmul.
Type type_promote(Type a, Type b);
