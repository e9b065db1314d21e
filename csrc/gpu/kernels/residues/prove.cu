// Gives each tile of the result its verdict: whether all its elements are proven.
#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

// A thread takes part of one column, and loads many rows of it before it uses any.
constexpr int THREADS = 512, ROWS = PROOF_TILE * PROOF_TILE / THREADS, AT_ONCE = 16;

// `from` is the element in row `first` of the product of magnitudes.
__device__ bool are_proven(const ProductPass &job, const char *from, const LineScale of_rows[],
                           int first, int end, LineScale of_column) {
    const int64_t pitch = job.product.row_stride;
    bool holds = true;
    int row = first;
#pragma unroll 1
    for (; row + AT_ONCE <= end && job.shape.slices == 1; row += AT_ONCE) {
        nv_bfloat16 bytes[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, from += pitch) bytes[i] = read_global<nv_bfloat16>(from);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) holds &= is_proven(of_rows[row + i], of_column, bytes[i]);
    }
#pragma unroll 1
    for (; row < end; row++, from += pitch) {
        float bytes = 0;
#pragma unroll 1
        for (int64_t slice = 0; slice < job.shape.slices; slice++)
            bytes += float(read_global<nv_bfloat16>(from + slice * job.shape.slice_stride));
        holds &= is_proven(of_rows[row], of_column, bytes);
    }
    return holds;
}

__global__ void __launch_bounds__(THREADS) prove_kernel(const __grid_constant__ ProductPass job) {
    alignas(sizeof(LineScale)) __shared__ LineScale of_rows[PROOF_TILE];
    const ResultShape &shape = job.shape;
    ptx::launch_dependents();
    int64_t number = block_number();
    const int64_t across = take_digit(number, ceil_div(shape.n, PROOF_TILE));
    const int64_t down = take_digit(number, ceil_div(shape.m, PROOF_TILE));
    const BatchIndex matrix = BatchIndex::take(number, shape);
    ptx::griddepcontrol_wait();
    if (number > 0 || (job.is_triangular && across > down)) return;

    const auto scale_of = [&](Role operand, int64_t line) {
        return read_global<LineScale>(matrix.element(job.scales[operand], line, 0));
    };
    const int64_t top = down * PROOF_TILE;
    const int rows = min(shape.m - top, PROOF_TILE), own = threadIdx.x % PROOF_TILE;
    if (int(threadIdx.x) < rows) of_rows[own] = scale_of(ROLE_A, top + own);
    __syncthreads();

    const int64_t column = across * PROOF_TILE + own;
    const int start = threadIdx.x / PROOF_TILE * ROWS;
    const int first = job.is_triangular && across == down ? max(start, own) : start;
    const bool holds =
        __syncthreads_and(column >= shape.n ||
                          are_proven(job, matrix.element(job.product, top + first, column), of_rows,
                                     first, min(start + ROWS, rows), scale_of(ROLE_B, column)));
    if (threadIdx.x > 0) return;
    const bool has_mirror_image = job.is_triangular && across < down;
    write_global(matrix.element(job.verdicts, down, across), holds);
    if (has_mirror_image) write_global(matrix.element(job.verdicts, across, down), holds);
    if (holds)
        atomicAdd(reinterpret_cast<unsigned long long *>(job.proven_count), 1 + has_mirror_image);
}

} // namespace

Status launch_prove(const ProductPass *job, void *stream) {
    const ResultShape &shape = job->shape;
    const int64_t tiles =
        matrix_count(shape) * ceil_div(shape.m, PROOF_TILE) * ceil_div(shape.n, PROOF_TILE);
    return launch_kernel<prove_kernel>({tiles, THREADS, 0, 1, true}, stream, *job);
}
