// Launches the passes around the product of a search.
#include "gpu/matrices.h"
#include "gpu/steps.h"

static Matrices if_present(const View *view) {
    return view->data ? matrices(view, 0) : (Matrices){0};
}

static bool is_aligned(const View *rows) {
    const int size = type_size(rows->type);
    return rows->strides[1] == size &&
           ((intptr_t)rows->data | rows->strides[0]) % min(RUN_LENGTH * size, GPU_ALIGNMENT) == 0;
}

Status pass_of_nearest_on_gpu(const GpuScope *scope, const Step *step) {
    const NearestPass *pass = &step->nearest;
    const SearchPass job = {
        .filter = pass->filter,
        .counts = {view_rows(&pass->rows[ROLE_A]), view_rows(&pass->rows[ROLE_B])},
        .depth = view_columns(&pass->rows[ROLE_A]),
        .rows = {matrices(&pass->rows[ROLE_A], 0), matrices(&pass->rows[ROLE_B], 0)},
        .are_aligned = {is_aligned(&pass->rows[ROLE_A]), is_aligned(&pass->rows[ROLE_B])},
        .centres = (double *)pass->centres.data,
        .sketched = pass->sketched.role,
        .sketch = if_present(&pass->sketch),
        .bounds = (QueryBounds *)pass->bounds.data,
        .adjustments = (float *)pass->adjustments.data,
        .errors = (PointError *)pass->errors.data,
        .estimates = if_present(&pass->estimates),
        .bin_size = pass->bin_size,
        .bins = (int)(pass->bin_size > 1 ? view_size(&pass->adjustments) / pass->bin_size
                                         : view_rows(&pass->rows[ROLE_B])),
        .neighbours = view_columns(&pass->values),
        .first_point = pass->first_point,
        .heap_pitch = view_columns(&pass->heaps),
        .heaps = (Neighbour *)pass->heaps.data,
        .values = if_present(&pass->values),
        .indices = if_present(&pass->indices),
    };
    void *stream = scope->stream.handle;
    if (step->kind == STEP_CENTRE) return runtime.launch_centre(&job, stream);
    if (step->kind == STEP_SELECT) return runtime.launch_select(&job, stream);
    if (pass->sketched.role == ROLE_B)
        TRY(runtime.clear(job.errors, view_size(&pass->errors) * sizeof *job.errors, stream));
    return runtime.launch_sketch(&job, stream);
}
