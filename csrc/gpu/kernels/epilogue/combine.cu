// The last step of a complex product: each thread makes one element from its four real products.
#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "problem/formulas/complex.h"

DEFINE_COMBINATION(combine, float, __fmul_rn)
DEFINE_COMBINATION(combine, double, __dmul_rn)

namespace {

constexpr int THREADS = 256;

template <class Number>
__global__ void __launch_bounds__(THREADS) combine_kernel(const Combine job) {
    ptx::launch_dependents();
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t column = take_digit(number, job.shape.n), row = take_digit(number, job.shape.m);
    const BatchIndex matrix = BatchIndex::take(number, job.shape);
    if (number > 0) return;

    const int64_t of_a = job.to_imaginary[ROLE_A], of_b = job.to_imaginary[ROLE_B];
    const char *at = matrix.element(job.products, row, column);
    ptx::griddepcontrol_wait();
    const Number products[] = {read<Number>(at), of_b ? read<Number>(at + of_b) : 0,
                               of_a ? read<Number>(at + of_a) : 0,
                               of_a && of_b ? read<Number>(at + of_a + of_b) : 0};
    Number result[2];
    if (job.c.data) {
        const char *parts = matrix.element(job.c, row, column);
        Number c[] = {read<Number>(parts), read<Number>(parts + sizeof(Number))};
        combine(result, products, job.alpha, job.beta, c);
    } else {
        combine(result, products, job.alpha, job.beta, nullptr);
    }
    char *d = matrix.element(job.d, row, column);
    for (int part = 0; part < 2; part++) {
        if (job.d.type == TYPE_C64) write(d + part * sizeof(float), float(result[part]));
        if (job.d.type == TYPE_C128) write(d + part * sizeof(double), double(result[part]));
    }
}

} // namespace

Status launch_combine(const Combine *job, void *stream) {
    const int64_t elements = matrix_count(job->shape) * job->shape.m * job->shape.n;
    const Geometry geometry = {ceil_div(elements, THREADS), THREADS, 0, 1, true};
    return job->products.type == TYPE_F32
               ? launch_kernel<combine_kernel<float>>(geometry, stream, *job)
               : launch_kernel<combine_kernel<double>>(geometry, stream, *job);
}
