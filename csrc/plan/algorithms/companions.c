#include "plan/algorithms/companions.h"

#include <stdlib.h>

#include "select/architecture.h"

Choice choose_bytes_beside(const Choice *beside) {
    const Kernel *own = beside->kernel;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if ((*row)->backend == own->backend && ((*row)->operand_types & TYPE_BIT(TYPE_I8)) &&
            (*row)->tile_m == own->tile_m && (*row)->tile_n == own->tile_n)
            return (Choice){
                *row, {beside->partition.cluster, 1}, .is_triangular = beside->is_triangular};
    }
    abort(); // each kernel for residues is made from one
}

Choice choose_simt_beside(const Choice *beside, Type sum, RaggedAxis ragged) {
    const Kernel *fastest = NULL;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const bool fits = (*row)->backend == BACKEND_SIMT && (*row)->sum_type == sum &&
                          (*row)->gpu.launch[ragged][EPILOGUE_LINEAR] &&
                          !(*row)->gpu.architecture->deepest_slice; // so it takes any product
        if (fits && (!fastest || (*row)->rate > fastest->rate)) fastest = *row;
    }
    if (!fastest) abort(); // simt has a kernel for every sum
    return (Choice){
        fastest, {{1, 1, 1}, beside->partition.slices}, .slice_depth = beside->slice_depth};
}
