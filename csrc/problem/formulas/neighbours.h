// What `nearest` returns: the score of a query and a point, in float64, and the order of points.
// The host and the GPU both compile this, so they give the same bits.
#pragma once

#include <float.h>
#include <math.h>

#include "base/float_bits.h"
#include "problem/epilogue.h"

#ifdef __CUDACC__
#define UNFUSED_PRODUCT __dmul_rn
#else
#define UNFUSED_PRODUCT(x, y) ((x) * (y))
#endif

// A row is cut into runs, which are dealt to the strands in turn. Those are then added as a tree.
enum { RUN_LENGTH = 8, RUN_STRANDS = 8 };

typedef struct {
    double cross; // of products, or of squared differences
    double of_query, of_point;
} PairSums;

// Powers of two for a query and a point, which keep the squares of float64 rows in range.
typedef struct {
    double query, point;
} PairScales;

// In halves, which a CPU's vectors add.
PORTABLE double dot_of_runs(const double x[RUN_LENGTH], const double y[RUN_LENGTH]) {
    double pairs[4];
    for (int i = 0; i < 4; i++)
        pairs[i] = UNFUSED_PRODUCT(x[i], y[i]) + UNFUSED_PRODUCT(x[i + 4], y[i + 4]);
    return (pairs[0] + pairs[2]) + (pairs[1] + pairs[3]);
}

PORTABLE void add_run(Metric metric, PairScales scales, const double query[RUN_LENGTH],
                      const double point[RUN_LENGTH], PairSums *sums) {
    double x[RUN_LENGTH], y[RUN_LENGTH];
    if (metric == METRIC_DOT) {
        sums->cross += dot_of_runs(query, point);
    } else if (metric == METRIC_EUCLIDEAN) {
        for (int i = 0; i < RUN_LENGTH; i++) x[i] = (query[i] - point[i]) * scales.query;
        sums->cross += dot_of_runs(x, x);
    } else {
        for (int i = 0; i < RUN_LENGTH; i++) {
            x[i] = query[i] * scales.query;
            y[i] = point[i] * scales.point;
        }
        sums->cross += dot_of_runs(x, y);
        sums->of_query += dot_of_runs(x, x);
        sums->of_point += dot_of_runs(y, y);
    }
}

PORTABLE double scale_for_squares(double squares) {
    return squares > 0x1p1000 ? 0x1p-600 : squares < 0x1p-900 ? 0x1p600 : 1;
}

// Whether the sums must be made again, with the new scales. That is never so twice.
PORTABLE bool rescale(Metric metric, PairSums sums, PairScales *scales) {
    if (metric == METRIC_DOT || scales->query != 1 || scales->point != 1) return false;
    scales->query = scale_for_squares(metric == METRIC_COSINE ? sums.of_query : sums.cross);
    scales->point = metric == METRIC_COSINE ? scale_for_squares(sums.of_point) : 1;
    return scales->query != 1 || scales->point != 1;
}

// A nearer point has a larger score, so a distance is negated.
PORTABLE double score_of(Metric metric, PairSums sums, PairScales scales) {
    if (metric == METRIC_DOT || isnan(sums.cross)) return sums.cross;
    if (metric == METRIC_EUCLIDEAN) return -sqrt(sums.cross) / scales.query;
    if (sums.of_query == 0 || sums.of_point == 0) return 0;
    // With one root, a row's cosine with itself is exactly 1.
    const double scale = scale_for_squares(sums.of_query * sums.of_point);
    const double cosine =
        sums.cross * scale / sqrt((sums.of_query * scale) * (sums.of_point * scale));
    return cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
}

// What the caller gets. A NaN loses its sign and payload, in which processors differ.
PORTABLE double value_of_score(Metric metric, double score) {
    return isnan(score) ? NAN : metric == METRIC_EUCLIDEAN ? -score : score;
}

typedef struct {
    double score;
    int64_t index;
} Neighbour;

// With more for each query, a GPU works on them in the workspace, and needs room for twice as many.
enum { MOST_NEIGHBOURS_ON_CHIP = 1024 };

// Every point is nearer than this.
PORTABLE Neighbour nobody(void) {
    const Neighbour last = {NAN, INT64_MAX};
    return last;
}

PORTABLE bool is_nearer(Neighbour x, Neighbour y) {
    if (x.score > y.score || x.score < y.score) return x.score > y.score;
    const bool x_is_nan = isnan(x.score), y_is_nan = isnan(y.score);
    return x_is_nan == y_is_nan ? x.index < y.index : y_is_nan;
}

// A query's nearest points so far are a binary heap, with the farthest of them first.
PORTABLE void heap_replace_farthest(Neighbour *heap, int64_t count, Neighbour neighbour) {
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_nearer(heap[child], heap[child + 1]);
        if (!is_nearer(neighbour, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = neighbour;
}

PORTABLE void heap_offer(Neighbour *heap, int64_t count, Neighbour neighbour) {
    if (is_nearer(neighbour, heap[0])) heap_replace_farthest(heap, count, neighbour);
}

// Leaves the nearest first.
PORTABLE void heap_sort(Neighbour *heap, int64_t count) {
    while (--count > 0) {
        const Neighbour last = heap[count];
        heap[count] = heap[0];
        heap_replace_farthest(heap, count, last);
    }
}
