// grouped_gemm(a, b, offsets): the products of a mixture of experts' backward pass. It is private.
// With a matrix of b for each expert, offsets cut a's rows; with only one, they cut K.
#include "python/products/offsets.h"
#include "python/products/products.h"
#include "python/products/run.h"

// The tensor cores have no ragged K for floats of more than 16 bits, and few tiles have any.
static void allow_ragged_k(Options *options, const Arithmetic *types) {
    options->kernel = NULL;
    if (types->a == types->b && type_size(types->a) == 2) return;
    options->backends |= BACKEND_BIT(options->backends & GPU_BACKENDS ? BACKEND_SIMT : BACKEND_CPU);
}

static Status describe_grouped_gemm(Call *call) {
    Problem *p = &call->problem;
    TRY(call_import_product(call));
    TRY(call_import(call, ROLE_OFFSETS, call->arguments[KEY_OFFSETS]));
    TRY(call_describe_operands(call));
    if (p->a.rank != 2 || p->b.rank < 2 || p->b.rank > 3 || (call->c && p->b.rank == 2))
        return fail(STATUS_VALUE_ERROR, "a must be a matrix, and b one or, beside c, several");
    if (!type_is_float(p->a.type) || !type_is_float(p->b.type) ||
        (type_size(p->a.type) == 1 && type_size(p->b.type) == 1))
        return fail(STATUS_TYPE_ERROR, "a and b must be floats, and not both float8");
    TRY(call_describe_offsets(call, p->b.rank == 3 ? RAGGED_ROWS : RAGGED_K));
    TRY(call_describe_result(call, false));
    Type result = TYPE_NONE;
    TRY(call_parse_result_type(call, &result));
    if (type_is_complex(result)) return fail(STATUS_TYPE_ERROR, "the result must be real");
    TRY(arithmetic_for_gemm(&p->arithmetic, p->a.type, p->b.type, result, &call->context.options));
    if (p->ragged.axis == RAGGED_K) allow_ragged_k(&call->context.options, &p->arithmetic);
    if (!call->c) return STATUS_OK;
    p->epilogue.beta = SCALAR_ONE;
    TRY(describe_array(call->c, "c", &p->c));
    if (type_is_float(p->c.type) && view_broadcast(&p->c, &p->d)) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "c must be floats that broadcast to the result");
}

const Product GROUPED_GEMM = {
    .name = "grouped_gemm",
    .signature = {{KEY_A, KEY_B, KEY_OFFSETS},
                  3,
                  3,
                  PRODUCT_KEYS | KEY_BIT(KEY_C) | KEY_BIT(KEY_OUT_DTYPE)},
    .names = {"a", "b", "c", "out", [ROLE_OFFSETS] = "offsets"},
    .describe = describe_grouped_gemm,
    .run = call_run,
};
