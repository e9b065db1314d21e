#include "cpu/nearest/rows.h"

#include "cpu/kernels/tile.h"
#include "host/convert.h"

void load_row(const SearchRows *rows, Role role, int64_t index, double *row) {
    const View *view = &rows->problem->views[role];
    const int64_t depth = problem_k(rows->problem);
    if (depth == 0) return;
    const Line line =
        role == ROLE_A
            ? view_line(view, view_address(view, column_axis(view), index), column_axis(view))
            : view_line(view, view->data + index * view->strides[column_axis(view)],
                        row_axis(view));
    convert_line(dense_line(row, TYPE_F64), line, view->type, depth);
    for (int64_t i = depth; i < rows->width; i++) row[i] = 0;
}

// In the order of a GPU's lanes.
static PairSums add_strands(PairSums strands[RUN_STRANDS]) {
    for (int distance = 1; distance < RUN_STRANDS; distance *= 2) {
        for (int i = 0; i < RUN_STRANDS; i += 2 * distance) {
            strands[i].cross += strands[i + distance].cross;
            strands[i].of_query += strands[i + distance].of_query;
            strands[i].of_point += strands[i + distance].of_point;
        }
    }
    return strands[0];
}

// With its metric as a constant, the runs vectorize.
static ALWAYS_INLINE PairSums sum_as(Metric metric, PairScales scales, const double *query,
                                     const double *point, int64_t width) {
    PairSums strands[RUN_STRANDS] = {0};
    for (int64_t first = 0; first < width; first += RUN_LENGTH) {
        add_run(metric, scales, query + first, point + first,
                &strands[(uint64_t)first / RUN_LENGTH % RUN_STRANDS]);
    }
    return add_strands(strands);
}

double exact_score(const SearchRows *rows, Metric metric, const double *query,
                   const double *point) {
    const bool is_wide = rows->problem->a.type == TYPE_F64 || rows->problem->b.type == TYPE_F64;
    PairScales scales = {1, 1};
    PairSums sums;
    do {
        sums = metric == METRIC_DOT ? sum_as(METRIC_DOT, scales, query, point, rows->width)
               : metric == METRIC_COSINE
                   ? sum_as(METRIC_COSINE, scales, query, point, rows->width)
                   : sum_as(METRIC_EUCLIDEAN, scales, query, point, rows->width);
    } while (is_wide && rescale(metric, sums, &scales));
    return score_of(metric, sums, scales);
}

static double factor_of(const SearchRows *rows, const double *row) {
    if (rows->filter.metric != METRIC_COSINE) return 1;
    return unit_factor(-exact_score(rows, METRIC_EUCLIDEAN, row, rows->origin));
}

void find_centre(SearchRows *rows, Role role, int64_t count, double *scratch) {
    double factors[CENTRE_SAMPLES], spreads[SPREADS] = {0};
    for (int i = 0; i < CENTRE_SAMPLES; i++) {
        load_row(rows, role, sampled_row(i, count), scratch + i * rows->width);
        factors[i] = factor_of(rows, scratch + i * rows->width);
    }
    for (int64_t column = 0; column < rows->width; column++) {
        double samples[CENTRE_SAMPLES];
        for (int i = 0; i < CENTRE_SAMPLES; i++)
            samples[i] = scratch[i * rows->width + column] * factors[i];
        rows->centres[role][column] = centre_of(samples, spreads);
    }
    rows->scales[role] = sketch_scale(spreads);
}

// With its metric and role as constants, and a sum for each place in a run, the loop vectorizes.
static ALWAYS_INLINE RowSums sketch_as(Metric metric, Role role, const SearchRows *rows,
                                       const double *restrict row, double factor,
                                       float *restrict sketch) {
    const double *restrict of_queries = rows->centres[ROLE_A], *restrict of_points =
                                                                   rows->centres[ROLE_B];
    const double scales[] = {rows->scales[ROLE_A], rows->scales[ROLE_B]};
    double squares[RUN_LENGTH] = {0}, linear[RUN_LENGTH] = {0}, magnitude[RUN_LENGTH] = {0},
           size[RUN_LENGTH] = {0};
    for (int64_t first = 0; first < rows->width; first += RUN_LENGTH) {
#pragma GCC unroll 1
        for (int i = 0; i < RUN_LENGTH; i++) {
            const double centres[] = {of_queries[first + i], of_points[first + i]};
            RowSums sums = {squares[i], linear[i], magnitude[i], size[i]};
            sketch[first + i] =
                (float)sketch_value(metric, role, row[first + i] * factor, centres, scales, &sums);
            squares[i] = sums.squares;
            linear[i] = sums.linear;
            magnitude[i] = sums.magnitude;
            size[i] = sums.size;
        }
    }
    RowSums sums = {0};
    for (int i = 0; i < RUN_LENGTH; i++) {
        sums = (RowSums){sums.squares + squares[i], sums.linear + linear[i],
                         sums.magnitude + magnitude[i], sums.size + size[i]};
    }
    return sums;
}

RowSums sketch_row(const SearchRows *rows, Role role, const double *row, float *sketch) {
    const double factor = factor_of(rows, row);
    const bool is_distance = rows->filter.metric == METRIC_EUCLIDEAN;
    RowSums sums = role == ROLE_A
                       ? is_distance
                             ? sketch_as(METRIC_EUCLIDEAN, ROLE_A, rows, row, factor, sketch)
                             : sketch_as(METRIC_DOT, ROLE_A, rows, row, factor, sketch)
                   : is_distance ? sketch_as(METRIC_EUCLIDEAN, ROLE_B, rows, row, factor, sketch)
                                 : sketch_as(METRIC_DOT, ROLE_B, rows, row, factor, sketch);
    if (isinf(factor)) sums.squares = INFINITY;
    return sums;
}
