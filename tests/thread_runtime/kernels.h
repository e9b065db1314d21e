// Plain loops in place of the GPU's kernels. They demand the same layouts.
#pragma once

#include "gpu/launch.h"
#include "host/convert.h"

void register_kernels(void);
Status launch_copy(const DeviceCopy *copy, void *stream);
Status launch_permute(const Permutation *permutation, void *stream);
Status launch_scale_rows(const RowScaling *scaling, void *stream);
Status launch_finish(const Finish *finish, void *stream);

#define DEFINE_JOB_LAUNCHER(name, Job, run)                                                        \
    Status name(const Job *job, void *stream) {                                                    \
        TRY(attempt(__func__));                                                                    \
        return enqueue(stream, run, job, sizeof *job);                                             \
    }

int64_t count_matrices(const ResultShape *shape);

// NULL if `x` has no address.
char *element(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
              int64_t column);

// Finishes sums that start at one position of a matrix, and writes them `offset` bytes past it.
void finish_line(const DeviceEpilogue *epilogue, const ResultShape *shape, int64_t matrix,
                 int64_t row, int64_t column, int64_t offset, Line sums, int count);
