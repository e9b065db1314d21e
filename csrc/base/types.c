#include "base/types.h"

// clang-format off
const TypeInfo TYPES[TYPE_COUNT] = {
    //             name             size kind digits exponent DLPack in NumPy sum
    [TYPE_BOOL] = {"bool",          1,   'b',  1,     0,       6,    true,    TYPE_I64},
    [TYPE_I4]   = {"int4",          1,   'i',  3,     0,      -1,    false,   TYPE_I32},
    [TYPE_I8]   = {"int8",          1,   'i',  7,     0,       0,    true,    TYPE_I32},
    [TYPE_U8]   = {"uint8",         1,   'u',  8,     0,       1,    true,    TYPE_I32},
    [TYPE_I16]  = {"int16",         2,   'i', 15,     0,       0,    true,    TYPE_I64},
    [TYPE_U16]  = {"uint16",        2,   'u', 16,     0,       1,    true,    TYPE_I64},
    [TYPE_I32]  = {"int32",         4,   'i', 31,     0,       0,    true,    TYPE_I64},
    [TYPE_U32]  = {"uint32",        4,   'u', 32,     0,       1,    true,    TYPE_I64},
    [TYPE_I64]  = {"int64",         8,   'i', 63,     0,       0,    true,    TYPE_I64},
    [TYPE_U64]  = {"uint64",        8,   'u', 64,     0,       1,    true,    TYPE_U64},
    [TYPE_E4M3] = {"float8_e4m3fn", 1,   'f',  4,     4,      10,    false,   TYPE_F32},
    [TYPE_E5M2] = {"float8_e5m2",   1,   'f',  3,     5,      12,    false,   TYPE_F32},
    [TYPE_F16]  = {"float16",       2,   'f', 11,     5,       2,    true,    TYPE_F32},
    [TYPE_BF16] = {"bfloat16",      2,   'f',  8,     8,       4,    false,   TYPE_F32},
    [TYPE_TF32] = {"tf32",          4,   'f', 11,     8,      -1,    false,   TYPE_F32},
    [TYPE_F32]  = {"float32",       4,   'f', 24,     8,       2,    true,    TYPE_F32},
    [TYPE_F64]  = {"float64",       8,   'f', 53,    11,       2,    true,    TYPE_F64},
    [TYPE_C64]  = {"complex64",     8,   'c', 24,     8,       5,    true,    TYPE_C64},
    [TYPE_C128] = {"complex128",   16,   'c', 53,    11,       5,    true,    TYPE_C128},
};
// clang-format on

bool type_holds(Type wide, Type narrow) {
    const TypeInfo *w = &TYPES[wide];
    const TypeInfo *n = &TYPES[narrow];
    const bool loses_sign = n->kind == 'i' && (w->kind == 'u' || w->kind == 'b');
    if (type_is_complex(narrow) && !type_is_complex(wide)) return false;
    return !loses_sign && w->digits >= n->digits && w->exponent_bits >= n->exponent_bits;
}

Type type_promote(Type a, Type b) {
    if (type_is_complex(a) || type_is_complex(b))
        return type_complex(type_promote(type_part(a), type_part(b)));
    // NumPy has no loops for the ml_dtypes types, and multiplies them as float32.
    if (!TYPES[a].in_numpy) a = TYPE_F32;
    if (!TYPES[b].in_numpy) b = TYPE_F32;
    for (Type type = a > b ? a : b; type < TYPE_F64; type++) {
        if (TYPES[type].in_numpy && type_holds(type, a) && type_holds(type, b)) return type;
    }
    return TYPE_F64;
}
