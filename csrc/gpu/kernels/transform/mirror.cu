// Copies what lies below the diagonal of square matrices to its place above it.
#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 256;

template <class Bits> constexpr int SIDE = sizeof(Bits) > 4 ? 32 : 64;

template <class Bits>
__global__ void __launch_bounds__(THREADS) mirror_kernel(const Mirror job, const int64_t tiles) {
    constexpr int ROWS_AT_ONCE = THREADS / SIDE<Bits>, PASSES = SIDE<Bits> / ROWS_AT_ONCE;
    __shared__ Bits tile[SIDE<Bits>][SIDE<Bits> + (sizeof(Bits) == 2 ? 2 : 1)];
    ptx::launch_dependents();
    int64_t number = block_number();
    const int64_t left = take_digit(number, tiles) * SIDE<Bits>;
    const int64_t top = take_digit(number, tiles) * SIDE<Bits>;
    const BatchIndex matrix = BatchIndex::take(number, job.shape);
    ptx::griddepcontrol_wait();
    if (left > top || number >= job.shape.slices || !guard_holds(&job.guard)) return;

    const int down = threadIdx.x / SIDE<Bits>, across = threadIdx.x % SIDE<Bits>;
    const int rows = min(job.shape.m - top, SIDE<Bits>), below = min(top - left, SIDE<Bits>);
    const int64_t slice = number * job.shape.slice_stride, pass = ROWS_AT_ONCE * job.d.row_stride;
    const char *from = matrix.element(job.d, top + down, left + across) + slice;
    Bits elements[PASSES] = {};
#pragma unroll
    for (int i = 0, row = down; i < PASSES; i++, row += ROWS_AT_ONCE) {
        if (row < rows && across < row + below) elements[i] = read_global<Bits>(from + i * pass);
    }
#pragma unroll
    for (int i = 0; i < PASSES; i++) tile[down + i * ROWS_AT_ONCE][across] = elements[i];
    __syncthreads();
    char *to = matrix.element(job.d, left + down, top + across) + slice;
#pragma unroll
    for (int i = 0, row = down; i < PASSES; i++, row += ROWS_AT_ONCE) {
        if (across < rows && row < across + below) write_global(to + i * pass, tile[across][row]);
    }
}

template <class Bits> Status launch_for(const Mirror &job, void *stream) {
    const int64_t tiles = ceil_div(job.shape.m, SIDE<Bits>);
    const int64_t blocks = tiles * tiles * matrix_count(job.shape) * job.shape.slices;
    return launch_kernel<mirror_kernel<Bits>>({blocks, THREADS, 0, 1, true}, stream, job, tiles);
}

} // namespace

Status launch_mirror(const Mirror *job, void *stream) {
    switch (type_size(job->d.type)) {
    case 2: return launch_for<uint16_t>(*job, stream);
    case 4: return launch_for<uint32_t>(*job, stream);
    case 8: return launch_for<uint64_t>(*job, stream);
    default: return launch_for<uint4>(*job, stream);
    }
}
