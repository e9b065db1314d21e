// Joins the planes of a product's residues into its sums, and applies the epilogue, in the tiles
// that are proven. A thread takes one word of each plane at a time, which is four columns of a row.
#include "gpu/kernels/epilogue/complex.cuh"
#include "gpu/kernels/residues/element_type.cuh"
#include "gpu/kernels/residues/store.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 256, ROWS = 64, ROWS_AT_ONCE = THREADS * QUAD / PROOF_TILE;

// Leaves the residues of all of K in a word of the first slice, in each plane.
__device__ void add_slices(const ProductPass &job, char *word, int64_t plane_bytes) {
#pragma unroll 1
    for (int plane = 0; plane < RESIDUE_PLANES(job.type); plane++, word += plane_bytes) {
        const Reducer reducer = reducer_of_plane(job.type >= TYPE_C64, plane);
#pragma unroll 1
        for (char *byte = word; byte < word + QUAD; byte++) {
            int32_t sum = 0;
#pragma unroll 1
            for (int64_t slice = 0; slice < job.shape.slices; slice++)
                sum += read_global<int8_t>(byte + slice * job.shape.slice_stride);
            write_global(byte, char(residue_of_int32(&reducer, sum)));
        }
    }
}

// One part of the four sums, in units of the scaled lines.
template <class Element>
__device__ __forceinline__ Quad<typename Element::Number>
join_part(const uint32_t (&words)[Element::PLANES], const ResidueBasis &basis, int part) {
    Quad<typename Element::Number> sums;
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        int32_t limbs[Element::LIMBS] = {};
#pragma unroll
        for (int plane = 0; plane < Element::PLANES; plane += 2) {
            // Two columns' residues in two planes. The weight of a plane past the last is zero.
            const int pairs = __byte_perm(words[plane], words[min(plane + 1, Element::PLANES - 1)],
                                          i < 2 ? 0x5140 : 0x7362);
#pragma unroll
            for (int limb = 0; limb < Element::LIMBS; limb++) {
                const int weights = basis.weights[part][limb][plane / 2];
                limbs[limb] = i % 2 ? __dp2a_hi(weights, pairs, limbs[limb])
                                    : __dp2a_lo(weights, pairs, limbs[limb]);
            }
        }
        reduce_limbs(&basis, limbs, Element::LIMBS);
        if constexpr (Element::LIMBS == MOST_LIMBS) {
            sums.values[i] = float64_of_limbs(limbs);
        } else {
            sums.values[i] = float(value_of_limbs(limbs, Element::LIMBS));
        }
    }
    return sums;
}

// An epilogue with vectors takes its runs down a column, so here each element is one.
template <class Number>
__device__ void finish_one_by_one(Quad<Number> sums, const DeviceEpilogue &epilogue, ResultRun run,
                                  const BatchIndex &matrix, int64_t row, int64_t column) {
#pragma unroll 1
    for (int left = run.count; left > 0; left--, column += COLUMNS_APART) {
        const ResultRun one = {run.c, run.d, 0, 0, 1};
        finish_run(Vector<Number, 1>{sums.values[0]},
                   FullInputs<1>{{epilogue, one}, matrix, row, column});
        sums = {sums.values[1], sums.values[2], sums.values[3], 0};
        run.c += run.c_stride;
        run.d += run.d_stride;
    }
}

template <class Element>
__device__ __forceinline__ void finish(const Quad<typename Element::Number> (&sums)[Element::PARTS],
                                       const DeviceEpilogue &epilogue, const ResultRun &run,
                                       const BatchIndex &matrix, int64_t row, int64_t column) {
    using Number = typename Element::Number;
    if constexpr (Element::PARTS == 2) {
        Complex<Number> whole[QUAD];
#pragma unroll
        for (int i = 0; i < QUAD; i++) whole[i] = {sums[0].values[i], sums[1].values[i]};
        finish_complex_run<Number>(whole, epilogue, run);
    } else if (!epilogue.vectors && epilogue.activation == ACTIVATION_NONE) {
        finish_run(sums[0], LinearInputs<QUAD>{epilogue, run});
    } else {
        finish_one_by_one(sums[0], epilogue, run, matrix, row, column);
    }
}

template <class Element>
__global__ void __launch_bounds__(THREADS, Element::BLOCKS)
    join_kernel(const __grid_constant__ ProductPass job,
                const __grid_constant__ ResidueBasis basis) {
    using Number = typename Element::Number;
    const ResultShape &shape = job.shape;
    const DeviceEpilogue &epilogue = job.epilogue;
    ptx::launch_dependents();
    ptx::griddepcontrol_wait();
    if (!guard_holds(&job.guard)) return;
    int64_t number = block_number();
    const int64_t across = take_digit(number, ceil_div(shape.n, PROOF_TILE));
    const int64_t top = take_digit(number, ceil_div(shape.m, ROWS)) * ROWS;
    const BatchIndex matrix = BatchIndex::take(number, shape);
    const int own = threadIdx.x % (PROOF_TILE / QUAD);
    const int64_t column =
        across * PROOF_TILE + own / COLUMNS_APART * COLUMN_GROUP + own % COLUMNS_APART;
    if (number > 0 || column >= shape.n ||
        !read_global<bool>(matrix.element(job.verdicts, top / PROOF_TILE, across)))
        return;

    int shifts[QUAD];
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        shifts[i] =
            read_global<LineScale>(
                matrix.element(job.scales[ROLE_B], min(column + i * COLUMNS_APART, shape.n - 1), 0))
                .shift;
    const int count = min(ceil_div(shape.n - column, COLUMNS_APART), QUAD);
    const int64_t plane_bytes = shape.m * job.product.row_stride;

    // Addresses move on by additions, which leave the multipliers to the residues.
    int64_t row = top + threadIdx.x / (PROOF_TILE / QUAD);
    char *word = matrix.element(job.product, row, place_of_column(column));
    const char *scale = matrix.element(job.scales[ROLE_A], row, 0);
    ResultRun run = {
        matrix.element(epilogue.c, row, column), matrix.element(epilogue.d, row, column),
        COLUMNS_APART * epilogue.c.column_stride, COLUMNS_APART * epilogue.d.column_stride, count};
    const auto move_down = [&] {
        row += ROWS_AT_ONCE;
        word += ROWS_AT_ONCE * job.product.row_stride;
        scale += ROWS_AT_ONCE * sizeof(LineScale);
        run.c += ROWS_AT_ONCE * epilogue.c.row_stride;
        run.d += ROWS_AT_ONCE * epilogue.d.row_stride;
    };
#pragma unroll 1
    for (const int64_t end = min(top + ROWS, shape.m); row < end; move_down()) {
        if (job.is_triangular && column > row) continue;
        char *from = word;
        if (shape.slices > 1) add_slices(job, from, plane_bytes);
        uint32_t words[Element::PLANES];
#pragma unroll
        for (int plane = 0; plane < Element::PLANES; plane++, from += plane_bytes)
            words[plane] = read_global<uint32_t>(from);
        const int shift = read_global<LineScale>(scale).shift;
        Quad<Number> sums[Element::PARTS] = {};
#pragma unroll 1 // or the weights of both parts are kept in registers, and spill
        for (int part = 0; part < Element::PARTS; part++) {
            Quad<Number> &last = sums[Element::PARTS - 1];
            sums[0] = last;
            last = join_part<Element>(words, basis, part);
#pragma unroll
            for (int i = 0; i < QUAD; i++)
                last.values[i] *= Element::power_of_two(-shift - shifts[i]);
        }

        finish<Element>(sums, epilogue, run, matrix, row, column);
    }
}

} // namespace

Status launch_join(const ProductPass *job, void *stream) {
    const ResultShape &shape = job->shape;
    const int64_t blocks =
        matrix_count(shape) * ceil_div(shape.m, ROWS) * ceil_div(shape.n, PROOF_TILE);
    return with_element_type(job->type, [&](auto element) {
        return launch_kernel<join_kernel<decltype(element)>>({blocks, THREADS, 0, 1, true}, stream,
                                                             *job, *job->basis);
    });
}
