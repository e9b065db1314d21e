// nearest: a product with the points' transpose, whose epilogue keeps each row's best few.
#include "problem/nearest.h"
#include "python/products/products.h"
#include "python/products/run.h"

static Status parse_metric(PyObject *value, Metric *metric) {
    static const char *const NAMES[] = {
        [METRIC_EUCLIDEAN] = "euclidean", [METRIC_COSINE] = "cosine", [METRIC_DOT] = "dot"};
    for (*metric = 0; *metric < sizeof NAMES / sizeof *NAMES; ++*metric) {
        if (!value || is_text(value, NAMES[*metric])) return STATUS_OK;
    }
    return fail_on_value(STATUS_VALUE_ERROR, "metric", value, "'euclidean', 'cosine' or 'dot'");
}

static Status parse_count(PyObject *value, int64_t points, int64_t *count) {
    *count = value ? PyNumber_AsSsize_t(value, NULL) : 1;
    if (PyErr_Occurred() || (value && PyBool_Check(value)))
        return fail_on_value(STATUS_TYPE_ERROR, "k", value, "an integer");
    if (*count >= 1 && *count <= points) return STATUS_OK;
    if (points == 0) return fail(STATUS_VALUE_ERROR, "k must be at least 1, but points is empty");
    char expected[64];
    snprintf(expected, sizeof expected, "from 1 to the number of points, %lld", (long long)points);
    return fail_on_value(STATUS_VALUE_ERROR, "k", value, expected);
}

static Status import_rows(Call *call, Role role, Key key) {
    View *view = &call->problem.views[role];
    const char *name = role_name(&call->problem, role);
    TRY(call_import(call, role, call->arguments[key]));
    TRY(describe_array(call->arrays[role], name, view));
    if (!type_is_complex(view->type)) return STATUS_OK;
    return fail(STATUS_TYPE_ERROR, "%s is %s, but it must be real", name, type_name(view->type));
}

static Status check_shapes(const View *queries, const View *points) {
    if (points->rank != 2) {
        return fail(STATUS_VALUE_ERROR, "points is %s, but it must be (count, width)",
                    view_shape_text(points).text);
    }
    const int64_t width = queries->rank > 0 ? queries->shape[queries->rank - 1] : -1;
    if (width == points->shape[1]) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR,
                "queries is %s and points is %s, but their widths, the last axes, must match%s",
                view_shape_text(queries).text, view_shape_text(points).text,
                width == points->shape[0] ? "; did you mean points.T?" : "");
}

// Its results are the same on every back end, and no option of precision changes them.
static void drop_options_of_arithmetic(Options *options) {
    options->precision = TYPE_NONE;
    options->sums_in_fp16 = options->is_reproducible = false;
    if (options->backends == BACKEND_BIT(BACKEND_EMULATED)) options_set_backend(options, "cpu");
}

static Status describe_nearest(Call *call) {
    Problem *p = &call->problem;
    Metric metric = METRIC_EUCLIDEAN;
    int64_t count = 0;
    TRY(parse_metric(call->arguments[KEY_METRIC], &metric));
    TRY(import_rows(call, ROLE_A, KEY_QUERIES));
    TRY(import_rows(call, ROLE_B, KEY_POINTS));
    TRY(check_shapes(&p->a, &p->b));
    TRY(call_check_labels(call));
    TRY(parse_count(call->arguments[KEY_K], view_rows(&p->b), &count));
    view_swap_axes(&p->b, 0, 1);
    drop_options_of_arithmetic(&call->context.options);
    problem_describe_nearest(p, metric, count);
    return STATUS_OK;
}

const Product NEAREST_POINTS = {
    .name = "nearest",
    .signature = {{KEY_QUERIES, KEY_POINTS, KEY_K},
                  3,
                  2,
                  OPTION_KEYS | KEY_BIT(KEY_PARTITION) | KEY_BIT(KEY_QUERIES) |
                      KEY_BIT(KEY_POINTS) | KEY_BIT(KEY_K) | KEY_BIT(KEY_METRIC)},
    .names = {"queries", "points", "neighbours", "out", [ROLE_INDICES] = "indices"},
    .describe = describe_nearest,
    .run = call_run,
};
