// The filter of `nearest`: a matrix product estimates every score, with a bound on its error, so
// that only the points that may be among the nearest need their exact score. See
// docs/internals/nearest.md for the algebra.
#pragma once

#include "base/integers.h"
#include "problem/formulas/neighbours.h"

typedef struct {
    Metric metric;
    bool has_sketches; // if not, the product is of the rows themselves
    bool multiplies;   // a sum by its point's adjustment, which is otherwise added to it
    // An estimate's error is at most `tolerance` times the product of its rows' lengths. Each of
    // those is first raised by `shortest`, for underflow. Past `longest`, nothing is known.
    double tolerance, shortest, longest;
    double float64_tolerance; // of a sum over a row, beside the magnitudes of its terms
} Filter;

// For a float32's few roundings, and the low bits in which a bin keeps a position.
#define ESTIMATE_TOLERANCE 0x1p-16
#define LARGEST_ADJUSTMENT 0x1p110

// Of rows of `depth` values of that type, whose sum's error is at most that share of its terms.
static inline Filter filter_for(Metric metric, Type type, bool has_sketches, int64_t depth,
                                double of_sum) {
    const bool is_half = type == TYPE_F16;
    const double of_sketches = has_sketches ? ldexp(1.0, 1 - TYPES[type].digits) : 0;
    const Filter filter = {metric,
                           has_sketches,
                           metric == METRIC_COSINE && !has_sketches,
                           of_sketches + of_sum + ESTIMATE_TOLERANCE,
                           sqrt((double)depth) * (is_half ? 0x1p-14 : 0x1p-50),
                           is_half && has_sketches ? 65504 : 0x1p50,
                           ((double)depth + 16) * 0x1p-51};
    return filter;
}

// A sketch is a row less its operand's centre, times its operand's scale. Both come from a few of
// its rows, by medians, so that an outlier spoils neither.
enum { CENTRE_SAMPLES = 9 };

// How far each sample is from the centre, in its farthest coordinate; then the origin's distance.
enum { SPREADS = CENTRE_SAMPLES + 1 };

PORTABLE int64_t sampled_row(int sample, int64_t rows) {
    return (int64_t)((sample + 0.5) / CENTRE_SAMPLES * (double)rows);
}

PORTABLE double median_of_three(const double x[3]) {
    return fmax(fmin(x[0], x[1]), fmin(fmax(x[0], x[1]), x[2]));
}

// Of one coordinate, by which it raises the spreads.
PORTABLE double centre_of(const double samples[CENTRE_SAMPLES], double spreads[SPREADS]) {
    const double medians[] = {median_of_three(samples), median_of_three(samples + 3),
                              median_of_three(samples + 6)};
    const double median = median_of_three(medians), centre = isfinite(median) ? median : 0;
    for (int i = 0; i < SPREADS; i++)
        spreads[i] = fmax(spreads[i], fabs((i < CENTRE_SAMPLES ? samples[i] : 0) - centre));
    return centre;
}

PORTABLE double sketch_scale(const double spreads[SPREADS]) {
    const double usual = fmax(fmax(median_of_three(spreads), median_of_three(spreads + 3)),
                              median_of_three(spreads + 6));
    const double spread = usual > 0 ? usual : spreads[CENTRE_SAMPLES];
    return spread >= DBL_MIN && spread <= 1 / DBL_MIN ? ldexp(1.0, -ilogb(spread)) : 1;
}

// On a GPU, the two operands' scales are followed by their centres, each filled up to whole runs.
INTEGER_FUNCTION int64_t start_of_centre(int role, int64_t depth) {
    return RUN_LENGTH + role * round_up(depth, RUN_LENGTH);
}

// For the cosine, a row is first multiplied by this. It is infinite if that cannot be done.
PORTABLE double unit_factor(double length) {
    if (length == 0) return 0;
    return length < DBL_MIN || length > 1 / DBL_MIN ? INFINITY : 1 / length;
}

typedef struct {
    double squares;           // of what the product multiplies
    double linear, magnitude; // of the terms of its scores that the centres add, and their sizes
    double size;              // 0 only for a row of zeros
} RowSums;

// Adds one value of a query (ROLE_A) or a point to its sums, and returns that of its sketch.
// Centres and scales are in the order of the roles.
PORTABLE double sketch_value(Metric metric, Role role, double value, const double centres[2],
                             const double scales[2], RowSums *sums) {
    const bool is_distance = metric == METRIC_EUCLIDEAN;
    const double own = centres[role], other = centres[ROLE_B - role];
    const double sketch = (value - own) * scales[role];
    const double slope = (is_distance ? other - own : other) * scales[ROLE_B - role];
    // The term that has neither row goes with the query.
    const double constant =
        role == ROLE_A ? (is_distance ? (own - other) / 2 : own) * scales[role] : 0;
    sums->squares += sketch * sketch;
    sums->linear += slope * (sketch + constant);
    sums->magnitude += fabs(slope) * (fabs(sketch) + fabs(constant));
    sums->size += fabs(value);
    return sketch;
}

// The part of a score that one row settles alone, in the units of the product.
typedef struct {
    double value, error;
} RowOffset;

PORTABLE RowOffset row_offset(const Filter *filter, Role role, RowSums sums,
                              const double scales[2]) {
    const double quadratic = filter->metric == METRIC_EUCLIDEAN
                                 ? sums.squares / 2 * (scales[ROLE_B - role] / scales[role])
                                 : 0;
    const RowOffset offset = {sums.linear - quadratic,
                              filter->float64_tolerance * (sums.magnitude + quadratic)};
    return offset;
}

// What a point adds to the error of its estimates. So many neighbours share the largest of theirs.
typedef struct {
    float length, slack;
} PointError;

enum { POINTS_PER_ERROR = 256 };

PORTABLE PointError larger_error(PointError x, PointError y) {
    const PointError larger = {fmaxf(x.length, y.length), fmaxf(x.slack, y.slack)};
    return larger;
}

// Returns the adjustment that makes its sums estimates. A NaN leaves them out. That is for a point
// with a NaN, which comes last, and for one that is out of range, whose error is infinite.
PORTABLE float describe_point(const Filter *filter, RowSums sums, const double scales[2],
                              PointError *error) {
    error->length = error->slack = 0;
    if (isnan(sums.squares)) return NAN;
    const double length = sqrt(sums.squares);
    const RowOffset offset = row_offset(filter, ROLE_B, sums, scales);
    const double factor = filter->multiplies ? unit_factor(length) : 1;
    const double adjustment = filter->multiplies ? factor : offset.value;
    const bool is_bounded = length <= filter->longest && fabs(adjustment) <= LARGEST_ADJUSTMENT;
    error->length = (float)(is_bounded ? (length + filter->shortest) * factor : 0);
    error->slack =
        (float)(is_bounded ? ESTIMATE_TOLERANCE * fabs(offset.value) + offset.error : INFINITY);
    return is_bounded ? (float)adjustment : NAN;
}

typedef struct {
    double scales[2], offset; // which turn a score into an estimate
    double ceiling;           // no score is larger
    // Of a distance: how far it is from the points' centre, in their units, and the most by which
    // an adjustment's linear term grows with a point's length.
    double from_centre, steepest;
    float length, slack; // of its part of the error
} QueryBounds;

PORTABLE QueryBounds describe_query(const Filter *filter, RowSums sums, const double scales[2]) {
    const Metric metric = filter->metric;
    const double length = sqrt(sums.squares), ratio = scales[ROLE_A] / scales[ROLE_B];
    const RowOffset offset = row_offset(filter, ROLE_A, sums, scales);
    const double ceiling = metric == METRIC_EUCLIDEAN || sums.size == 0 ? 0
                           : metric == METRIC_COSINE                    ? 1
                                                                        : INFINITY;
    const double from_centre =
        filter->has_sketches ? sqrt(2 * (fabs(offset.value) + offset.error) / ratio) : length;
    // Exact scores that leave the range of float64 tie, where their estimates would not.
    const double unit = scales[ROLE_A] * scales[ROLE_B];
    const bool stays_in_range = metric == METRIC_DOT
                                    ? unit < 0x1p900 && offset.error + 0x1p60 < 0x1p960 * unit
                                    : from_centre + filter->longest < 0x1p1020 * scales[ROLE_B];
    const bool is_bounded = length <= filter->longest && stays_in_range;
    const QueryBounds bounds = {{filter->multiplies ? length : scales[ROLE_A], scales[ROLE_B]},
                                offset.value,
                                isnan(sums.squares) ? NAN : ceiling,
                                from_centre,
                                ratio * from_centre + length,
                                (float)(filter->tolerance * (length + filter->shortest)),
                                (float)(is_bounded ? offset.error : INFINITY)};
    return bounds;
}

// A point within that distance of the query is no longer than the way through it. So an outlier's
// error need not be the margin of the points that share its set.
PORTABLE PointError largest_error_within(const Filter *filter, const QueryBounds *query,
                                         double distance) {
    const double length = 1.001 * (query->from_centre + distance * query->scales[ROLE_B]);
    const double ratio = filter->has_sketches ? query->scales[ROLE_A] / query->scales[ROLE_B] : 1;
    const double adjustment = length * (query->steepest + ratio * length / 2);
    const bool is_bounded = length <= filter->longest && adjustment <= LARGEST_ADJUSTMENT;
    const double slack = (ESTIMATE_TOLERANCE + filter->float64_tolerance) * adjustment;
    const PointError error = {(float)(is_bounded ? length + filter->shortest : INFINITY),
                              (float)(is_bounded ? slack : INFINITY)};
    return error;
}

// To beat a query's farthest neighbour, a point's estimate and margin must reach the threshold, and
// its index must come before the end.
typedef struct {
    float threshold;
    float length, slack; // the query's
    PointError most;     // of such a point
    int64_t end;
} Bar;

PORTABLE Bar bar_of(const Filter *filter, const QueryBounds *query, Neighbour farthest) {
    const bool is_distance = filter->metric == METRIC_EUCLIDEAN;
    const double estimate = farthest.score * query->scales[ROLE_A] *
                            (query->scales[ROLE_B] * (is_distance ? -farthest.score / 2 : 1));
    const float threshold = (float)(estimate - query->offset);
    const PointError any = {INFINITY, INFINITY};
    const Neighbour best_after = {query->ceiling, farthest.index};
    const Bar bar = {isnan(threshold) ? -INFINITY : threshold, query->length, query->slack,
                     is_distance ? largest_error_within(filter, query, -farthest.score) : any,
                     is_nearer(best_after, farthest) ? INT64_MAX : farthest.index};
    return bar;
}

// The most by which the estimate of a point that may pass is off. It may be infinite or NaN.
PORTABLE float margin_of(const Bar *bar, PointError error) {
    return bar->length * fminf(error.length, bar->most.length) +
           (bar->slack + fminf(error.slack, bar->most.slack));
}

// So it is for any NaN.
PORTABLE bool may_pass(const Bar *bar, float estimate, PointError error) {
    return !(estimate + margin_of(bar, error) < bar->threshold);
}

// A fused kernel reduces the estimates of a bin of points to the two largest. The low bits of the
// first are its position in the bin.
typedef struct {
    float best, runner_up;
} BinTop;

// A bin is the points that one thread has of a row of the accumulators: two of every eight. The
// bins of a row are in whole sets of POINTS_PER_ERROR points.
enum { SMALL_BIN = 8, LARGE_BIN = 64 };

PORTABLE int point_in_bin(int bin, int bin_size, int position) {
    return bin / 4 * 4 * bin_size + position / 2 * 8 + bin % 4 * 2 + position % 2;
}
