// A search for each query's nearest points, as a problem: queries @ points.T, with an epilogue that
// reduces each row to its best few scores, in d, and their indices.
#pragma once

#include "problem/problem.h"

// `a` has the queries, and `b` the points as its columns. This fills in the rest.
void problem_describe_nearest(Problem *problem, Metric metric, int64_t count);

// The type in which a GPU keeps rows whose exact scores it works out.
Type nearest_row_type(Type type);
