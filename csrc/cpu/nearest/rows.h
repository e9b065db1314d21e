// The rows of a search on the CPU: their exact scores, and their sketches in float32.
#pragma once

#include "problem/formulas/filter.h"
#include "problem/problem.h"

typedef struct {
    const Problem *problem;
    Filter filter;
    int64_t width; // of a row in float64, which is filled up with zeros to whole runs
    double *centres[2], scales[2];
    double *origin; // a row of zeros
} SearchRows;

// `index` counts the queries in C order, or the points.
void load_row(const SearchRows *rows, Role role, int64_t index, double *row);

double exact_score(const SearchRows *rows, Metric metric, const double *query, const double *point);

// Fills in an operand's centre and scale. `scratch` has room for CENTRE_SAMPLES rows.
void find_centre(SearchRows *rows, Role role, int64_t count, double *scratch);

// The sketch has the row's width too.
RowSums sketch_row(const SearchRows *rows, Role role, const double *row, float *sketch);
