#include "nearest.h"

#include <stdlib.h>

#include "cpu/nearest/rows.h"
#include "numbers.h"
#include "streams.h"

// The CPU's own functions of rows, over a job's arrays.
typedef struct {
    Problem problem;
    SearchRows rows;
    double *query, *point, *samples;
    float *sketch;
} Reader;

static View view_of(const Matrices *rows, int64_t count, int64_t depth) {
    return (View){rows->data, rows->type, .rank = 2, .shape = {count, depth},
                  .strides = {rows->row_stride, rows->column_stride}};
}

static Reader *open_reader(const SearchPass *job, bool has_scales) {
    const int64_t width = round_up(job->depth, RUN_LENGTH);
    Reader *reader = calloc(1, sizeof *reader + (CENTRE_SAMPLES + 4) * width * sizeof(double));
    if (!reader) abort();
    reader->query = (double *)(reader + 1);
    reader->point = reader->query + width;
    reader->sketch = (float *)(reader->point + width);
    double *zeros = reader->point + 2 * width;
    reader->samples = zeros + width;
    reader->problem.a = view_of(&job->rows[ROLE_A], job->counts[ROLE_A], job->depth);
    const View points = view_of(&job->rows[ROLE_B], job->counts[ROLE_B], job->depth);
    view_copy_transposed(&reader->problem.b, &points);
    reader->rows =
        (SearchRows){&reader->problem, job->filter, width, {zeros, zeros}, {1, 1}, zeros};
    for (Role role = ROLE_A; role <= ROLE_B && job->centres; role++) {
        reader->rows.centres[role] = job->centres + start_of_centre(role, job->depth);
        if (has_scales) reader->rows.scales[role] = job->centres[role];
    }
    // Rows that are multiplied as they are keep their lengths.
    if (!job->filter.has_sketches) reader->rows.filter.metric = METRIC_DOT;
    return reader;
}

static void centre(const void *argument) {
    const SearchPass *job = argument;
    Reader *reader = open_reader(job, false);
    for (Role role = ROLE_A; role <= ROLE_B; role++) {
        find_centre(&reader->rows, role, job->counts[role], reader->samples);
        job->centres[role] = reader->rows.scales[role];
    }
    free(reader);
}

static RowSums measure(Reader *reader, Role role, int64_t index, double *row) {
    load_row(&reader->rows, role, index, row);
    return sketch_row(&reader->rows, role, row, reader->sketch);
}

static void sketch(const void *argument) {
    const SearchPass *job = argument;
    Reader *reader = open_reader(job, true);
    const int64_t count = job->counts[job->sketched];
    for (int64_t i = 0; i < count; i++) {
        const RowSums sums = measure(reader, job->sketched, i, reader->point);
        if (job->filter.has_sketches) {
            convert_line(dense_line(job->sketch.data + i * job->sketch.row_stride, TYPE_F16),
                         dense_line(reader->sketch, TYPE_F32), TYPE_F16, job->depth);
        }
        if (job->sketched == ROLE_A) {
            job->bounds[i] = describe_query(&job->filter, sums, reader->rows.scales);
            continue;
        }
        PointError own, *of_set = &job->errors[i / POINTS_PER_ERROR];
        job->adjustments[i] = describe_point(&job->filter, sums, reader->rows.scales, &own);
        *of_set = larger_error(*of_set, own);
    }
    for (int64_t i = count; job->sketched == ROLE_B && i % POINTS_PER_ERROR; i++)
        job->adjustments[i] = NAN;
    free(reader);
}

static float read_float(char *at, Type type) {
    float value = 0;
    convert_line(dense_line(&value, TYPE_F32), dense_line(at, type), type, 1);
    return value;
}

static BinTop top_of_bin(const Launch *launch, int64_t row, int bin) {
    const DeviceEpilogue *epilogue = &launch->epilogue;
    const bool multiplies = epilogue->vectors & ROLE_BIT(ROLE_WEIGHT_SCALE);
    const Role role = multiplies ? ROLE_WEIGHT_SCALE : ROLE_BIAS;
    const float *adjustments = (const float *)VECTOR_INPUT(*epilogue, role).data;
    BinTop top = {-INFINITY, -INFINITY};
    for (int position = 0; position < epilogue->bin_size; position++) {
        const int point = point_in_bin(bin, epilogue->bin_size, position);
        float sum = 0;
        for (int64_t k = 0; k < launch->k && point < launch->shape.n; k++) {
            sum += read_float(element(&launch->a, &launch->shape, 0, row, k), launch->a.type) *
                   read_float(element(&launch->b, &launch->shape, 0, k, point), launch->b.type);
        }
        const float estimate = multiplies ? sum * adjustments[point] : sum + adjustments[point];
        const float numbered =
            float_from_bits((float_bits(estimate) & -epilogue->bin_size) | position);
        if (isnan(numbered)) continue;
        top = (BinTop){fmaxf(top.best, numbered), fmaxf(top.runner_up, fminf(top.best, numbered))};
    }
    return top;
}

static void multiply_into_bins(const void *argument) {
    const Launch *launch = argument;
    const int64_t bins = round_up(launch->shape.n, POINTS_PER_ERROR) / launch->epilogue.bin_size;
    for (int64_t row = 0; row < launch->shape.m; row++) {
        BinTop *tops = (BinTop *)element(&launch->epilogue.d, &launch->shape, 0, row, 0);
        for (int bin = 0; bin < bins; bin++) tops[bin] = top_of_bin(launch, row, bin);
    }
}

static float estimate_at_most(const SearchPass *job, int64_t query, int point) {
    char *row = job->estimates.data + query * job->estimates.row_stride;
    if (job->bin_size == 1) {
        const float sum = read_float(row + point * sizeof(float), job->estimates.type);
        const float adjustment = job->adjustments[point];
        return fmaxf(job->filter.multiplies ? sum * adjustment : sum + adjustment, -INFINITY);
    }
    const int bin = point / (4 * job->bin_size) * 4 + point % 8 / 2;
    const BinTop top = ((const BinTop *)row)[bin];
    const int best =
        point_in_bin(bin, job->bin_size, (int)float_bits(top.best) & (job->bin_size - 1));
    return point == best ? top.best : top.runner_up;
}

static void deliver(const SearchPass *job, int64_t query, Neighbour *heap) {
    heap_sort(heap, job->neighbours);
    for (int64_t i = 0; i < job->neighbours; i++) {
        const int64_t at = query * job->neighbours + i;
        double value = value_of_score(job->filter.metric, heap[i].score);
        const Type type = job->values.type;
        convert_line(dense_line(job->values.data + at * type_size(type), type),
                     dense_line(&value, TYPE_F64), type, 1);
        ((int64_t *)job->indices.data)[at] = heap[i].index;
    }
}

static void select_nearest(const void *argument) {
    const SearchPass *job = argument;
    const Metric metric = job->filter.metric;
    const int64_t count = job->neighbours;
    Reader *reader = open_reader(job, true);
    Neighbour *on_chip = calloc(min(count, MOST_NEIGHBOURS_ON_CHIP), sizeof *on_chip);
    if (!on_chip) abort();
    for (int64_t query = 0; query < job->counts[ROLE_A]; query++) {
        const RowSums sums = measure(reader, ROLE_A, query, reader->query);
        const QueryBounds bounds = job->bounds
                                       ? job->bounds[query]
                                       : describe_query(&job->filter, sums, reader->rows.scales);
        Neighbour *heap = job->heaps ? job->heaps + query * job->heap_pitch : on_chip;
        for (int64_t i = 0; i < count && job->first_point == 0; i++) heap[i] = nobody();
        for (int point = 0; point < job->counts[ROLE_B]; point++) {
            const Bar bar = bar_of(&job->filter, &bounds, heap[0]);
            if (job->first_point + point >= bar.end ||
                !may_pass(&bar, estimate_at_most(job, query, point),
                          job->errors[point / POINTS_PER_ERROR]))
                continue;
            load_row(&reader->rows, ROLE_B, point, reader->point);
            const double score = exact_score(&reader->rows, metric, reader->query, reader->point);
            heap_offer(heap, count, (Neighbour){score, job->first_point + point});
        }
        if (job->values.data) deliver(job, query, heap);
    }
    free(on_chip);
    free(reader);
}

DEFINE_JOB_LAUNCHER(launch_centre, SearchPass, centre)
DEFINE_JOB_LAUNCHER(launch_sketch, SearchPass, sketch)
DEFINE_JOB_LAUNCHER(launch_WMMA_BINS, Launch, multiply_into_bins)
DEFINE_JOB_LAUNCHER(launch_select, SearchPass, select_nearest)
