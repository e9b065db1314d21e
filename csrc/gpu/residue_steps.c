// Launches the passes around a product from residues.
#include "gpu/matrices.h"
#include "gpu/steps.h"
#include "plan/algorithms/residue_basis.h"
#include "plan/algorithms/residues.h"

Status pass_over_lines_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;
    const bool measures = step->kind == STEP_MEASURE;
    for (int64_t index = 0; index < count_launches(&move->from); index++) {
        const LinePass job = {
            .shape = result_shape(&move->from, 1),
            .values = matrices(&move->from, index),
            .scales = matrices(&move->scales, index),
            .bytes = matrices(&move->to, index),
            .sample_stride = sample_stride(move->from.type, view_columns(&move->from)),
            .guard = bound_guard(step),
            .basis = residue_basis(move->from.type),
        };
        TRY((measures ? runtime.launch_measure : runtime.launch_reduce)(&job,
                                                                        scope->stream.handle));
    }
    return STATUS_OK;
}

Status pass_over_product_on_gpu(const GpuScope *scope, const Step *step) {
    const ResiduePass *pass = &step->residue_pass;
    const Problem *p = &pass->problem;
    const bool proves = step->kind == STEP_PROVE;
    uint64_t *proven_count = (uint64_t *)step->guard.proven_count.data;
    if (proves) TRY(runtime.clear(proven_count, sizeof *proven_count, scope->stream.handle));
    for (int64_t index = 0; index < count_launches(&p->d); index++) {
        ProductPass job = {
            .shape = result_shape(&p->d, pass->slices),
            .type = p->a.type,
            .product = matrices(&pass->product, index),
            .scales = {matrices(&pass->scales[ROLE_A], index),
                       matrices(&pass->scales[ROLE_B], index)},
            .verdicts = matrices(&step->guard.verdicts, index),
            .is_triangular = pass->is_triangular,
            .proven_count = proven_count,
            .guard = bound_guard(step),
            .epilogue = device_epilogue(p, index),
            .basis = residue_basis(p->a.type),
        };
        job.shape.slice_stride = view_rows(&pass->product) / pass->slices * job.product.row_stride;
        TRY((proves ? runtime.launch_prove : runtime.launch_join)(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
