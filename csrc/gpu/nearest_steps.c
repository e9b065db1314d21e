// Launches the passes around the product of a search.
#include "gpu/matrices.h"
#include "gpu/steps.h"

static Matrices if_present(const View *view) {
    return view->data ? matrices(view, 0) : (Matrices){0};
}

Status pass_of_search_on_gpu(const GpuScope *scope, const Step *step) {
    const NearestPass *pass = &step->nearest;
    const SearchPass job = {
        .filter = pass->filter,
        .counts = {view_rows(&pass->rows[ROLE_A]), view_rows(&pass->rows[ROLE_B])},
        .depth = view_columns(&pass->rows[ROLE_A]),
        .rows = {matrices(&pass->rows[ROLE_A], 0), matrices(&pass->rows[ROLE_B], 0)},
        .centres = (double *)pass->centres.data,
        .sketched = pass->sketched,
        .sketch = if_present(&pass->sketch),
        .adjustments = (float *)pass->adjustments.data,
        .errors = (PointError *)pass->errors.data,
        .estimates = if_present(&pass->estimates),
        .bin_size = pass->bin_size,
        .neighbours = view_columns(&pass->values),
        .first_point = pass->first_point,
        .heaps = (Neighbour *)pass->heaps.data,
        .values = if_present(&pass->values),
        .indices = if_present(&pass->indices),
    };
    void *stream = scope->stream.handle;
    if (step->kind == STEP_CENTRE) return runtime.launch_centre(&job, stream);
    if (step->kind == STEP_SELECT) return runtime.launch_select(&job, stream);
    if (pass->sketched == ROLE_B)
        TRY(runtime.clear(job.errors, view_size(&pass->errors) * sizeof *job.errors, stream));
    return runtime.launch_sketch(&job, stream);
}
