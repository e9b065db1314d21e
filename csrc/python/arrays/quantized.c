#include "python/arrays/quantized.h"

#include "python/arrays/operand.h"

Status quantized_parse(QuantizedParts *parts, PyObject *tuple) {
    PyObject **arrays = parts->arrays;
    Format *format = &parts->format;
    TRY(raised_unless(PyArg_Parse(tuple, "(OOOlllp)", &arrays[PART_VALUES], &arrays[PART_SCALE],
                                  &arrays[PART_ZERO], &parts->columns, &format->lines,
                                  &format->depth, &parts->is_huge)));
    for (int part = PART_SCALE; part < QUANTIZED_ARRAYS; part++)
        arrays[part] = arrays[part] == Py_None ? NULL : arrays[part];
    if (format->lines < 1 || format->depth < 1 || parts->columns < 0)
        return fail(STATUS_VALUE_ERROR, "group_size must be positive");
    // All depths that reach past the row's end mean the same, and kernels take whole steps.
    const bool is_whole_row = format->depth >= parts->columns && format->depth != FLOAT8_BLOCK;
    format->depth = is_whole_row ? IMPOSSIBLE_SIZE : format->depth;
    return STATUS_OK;
}

static Status describe_values(QuantizedParts *parts) {
    View *values = &parts->views[PART_VALUES];
    TRY(describe_array(parts->arrays[PART_VALUES], "the weight", values));
    const Type type = parts->format.type = values->type == TYPE_U8 ? TYPE_I4 : values->type;
    while (values->rank < 2) view_insert_axis(values, 0);
    if ((WEIGHT_TYPES & TYPE_BIT(type)) &&
        view_columns(values) == stored_bytes(type, parts->columns))
        return STATUS_OK;
    return fail(STATUS_VALUE_ERROR,
                "the weight is stored as %s of %s, which are no rows of %lld values",
                view_shape_text(values).text, type_name(values->type), (long long)parts->columns);
}

Status quantized_describe(QuantizedParts *parts) {
    static const char *const NAMES[] = {[PART_SCALE] = "scale", [PART_ZERO] = "zero"};
    TRY(describe_values(parts));
    View groups;
    view_copy(&groups, &parts->views[PART_VALUES]);
    groups.shape[row_axis(&groups)] = ceil_div(view_rows(&groups), parts->format.lines);
    groups.shape[column_axis(&groups)] = max(ceil_div(parts->columns, parts->format.depth), 1);
    for (int part = PART_SCALE; part < QUANTIZED_ARRAYS; part++) {
        View *view = &parts->views[part];
        if (!parts->arrays[part]) continue;
        TRY(describe_array(parts->arrays[part], NAMES[part], view));
        if (view->type != TYPE_F32 && (part == PART_SCALE || view->type != TYPE_I8))
            return fail(STATUS_TYPE_ERROR, "%s is %s, but it must be float32", NAMES[part],
                        type_name(view->type));
        if (parts->columns > 0 && !view_broadcast(view, &groups))
            return fail(STATUS_VALUE_ERROR, "%s does not fit the weight's groups, %s", NAMES[part],
                        view_shape_text(&groups).text);
    }
    return STATUS_OK;
}
