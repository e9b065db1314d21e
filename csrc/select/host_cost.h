// A rough model of a whole call: the host's cores, its link and the GPU. Times are in seconds. None
// depends on how a matrix lies in memory, so that no layout changes where or how a product is
// summed.
#pragma once

#include "problem/problem.h"
#include "select/kernel.h"

// `threads` is the most to use, or 0 for one on each CPU.
double predict_cpu_seconds(const Problem *problem, const Kernel *kernel, int threads);

// Without a `gpu`, for the best that there could be.
double predict_trip_seconds(const Problem *problem, int threads, const GpuTraits *gpu);

double predict_gpu_seconds(const Problem *problem, const Kernel *kernel, const Partition *partition,
                           const GpuTraits *gpu);

// With enough threads. Both are 0 for an array on a GPU.
double predict_upload_seconds(const View *input, const GpuTraits *gpu);
double predict_download_seconds(const View *result, const GpuTraits *gpu);
