// Launches the steps that copy, conjugate, scale rows and split.
#include "base/integers.h"
#include "gpu/steps.h"
#include "plan/operands.h"

// Tiles only pay where both of their axes can fill a good part of one.
static bool arrange_for_transposing(View *to, View *from) {
    enum { SHORTEST_TILED_AXIS = 8 };
    const int last = to->rank - 1;
    int fastest = last;
    for (int axis = 0; axis < last; axis++) {
        const int64_t stride = magnitude(from->strides[axis]);
        if (stride != 0 && stride < magnitude(from->strides[fastest])) fastest = axis;
    }
    if (fastest == last || min(to->shape[fastest], to->shape[last]) < SHORTEST_TILED_AXIS) {
        return false;
    }
    view_swap_axes(to, fastest, last - 1);
    view_swap_axes(from, fastest, last - 1);
    return true;
}

// Pads the views to a launch's axes, and returns how many launches their other axes take.
static int64_t describe_copy(DeviceCopy *copy, View *to, View *from) {
    while (to->rank < COPY_AXES) {
        view_insert_axis(to, 0);
        view_insert_axis(from, 0);
    }
    copy->to.type = to->type;
    copy->from.type = from->type;
    const int looped = to->rank - COPY_AXES;
    for (int at = 0; at < COPY_AXES; at++) {
        const int axis = looped + at;
        copy->shape[at] = to->shape[axis];
        copy->to.strides[at] = to->strides[axis];
        copy->from.strides[at] = from->strides[axis];
    }
    return view_count(to, looped);
}

static void aim_copy(DeviceCopy *copy, const View *to, const View *from, int64_t index) {
    copy->to.data = view_address(to, to->rank - COPY_AXES, index);
    copy->from.data = view_address(from, to->rank - COPY_AXES, index);
}

static Status permute(const GpuScope *scope, const View *to, const View *from,
                      uint64_t flipped_bits) {
    Permutation job = {to->data, from->data, type_size(to->type), to->rank,
                       .flipped_bits = flipped_bits};
    for (int axis = 0; axis < to->rank; axis++) {
        job.axes[axis].length = to->shape[axis];
        job.axes[axis].to_stride = to->strides[axis];
        job.axes[axis].from_stride = from->strides[axis];
    }
    return runtime.launch_permute(&job, scope->stream.handle);
}

// Looping over the axes that a launch lacks pays only where each launch fills the GPU.
static bool has_too_many_axes(const View *view) {
    enum { ELEMENTS_THAT_FILL = 1 << 20 };
    return view->rank > COPY_AXES &&
           view_size(view) / view_count(view, view->rank - COPY_AXES) < ELEMENTS_THAT_FILL;
}

// `copy` has only its predicate and is_padded so far.
static Status copy_reals(const GpuScope *scope, View to, View from, DeviceCopy copy) {
    views_simplify(&to, &from);
    const bool is_plain =
        to.type == from.type && !copy.is_padded && !predicate_reads_memory(&copy.predicate);
    if (is_plain && has_too_many_axes(&to)) return permute(scope, &to, &from, 0);
    copy.transposes = arrange_for_transposing(&to, &from);
    for (int64_t index = 0, count = describe_copy(&copy, &to, &from); index < count; index++) {
        aim_copy(&copy, &to, &from, index);
        TRY(runtime.launch_copy(&copy, scope->stream.handle));
    }
    return STATUS_OK;
}

// The kernels know only real types.
static Status copy_to_complex(const GpuScope *scope, View to, View from) {
    const DeviceCopy plain = {0};
    views_simplify(&to, &from);
    if (to.type == TYPE_C64 && from.type == TYPE_C64) { // as one word, it can go through a tile
        to.type = from.type = TYPE_U64;
        return copy_reals(scope, to, from, plain);
    }
    if (type_is_complex(from.type)) {
        view_add_axis_of_parts(&to);
        view_add_axis_of_parts(&from);
        return copy_reals(scope, to, from, plain);
    }
    to.type = type_part(to.type);
    TRY(copy_reals(scope, to, from, plain));
    to.data += type_size(to.type);
    from.type = TYPE_NONE;
    return copy_reals(scope, to, from, plain);
}

Status copy_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;
    if (type_is_complex(move->to.type)) return copy_to_complex(scope, move->to, move->from);
    return copy_reals(scope, move->to, move->from,
                      (DeviceCopy){.is_padded = move->is_padded,
                                   .predicate = bound_predicate(step, step->predicate)});
}

Status conjugate_on_gpu(const GpuScope *scope, const Step *step) {
    View imaginary = step->move.to, same = imaginary;
    views_simplify(&imaginary, &same);
    imaginary.type = type_part(imaginary.type);
    imaginary.data += type_size(imaginary.type);
    const uint64_t sign = UINT64_C(1) << (8 * type_size(imaginary.type) - 1);
    return permute(scope, &imaginary, &imaginary, sign);
}

Status scale_rows_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;
    View to = move->to, from = move->from;
    const View *scales = &move->scales;
    RowScaling job = {.scales = scales->data, .scale_type = scales->type};
    const int64_t count = describe_copy(&job.copy, &to, &from);
    for (int64_t index = 0; index < count; index++) {
        aim_copy(&job.copy, &to, &from, index);
        TRY(runtime.launch_scale_rows(&job, scope->stream.handle));
        job.scales += view_count(&to, column_axis(&to)) / count * type_size(scales->type);
    }
    return STATUS_OK;
}

Status split_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;

    const Role operand = move->operand == ROLE_A ? ROLE_A : ROLE_B;
    View to = move->to, from = move->from;
    lengthen_to_real_form(&from, operand, move->form);
    const int64_t lines = from.shape[mn_axis_of(&from, operand)];
    Split job = {
        .copy.predicate.guard = bound_guard(step),
        .k_is_last = move->major == K_MAJOR,
        .components_fall = move->components_fall,
        .components = move->components,
        .form = move->form,
        .block = move->block,
        .flags = (uint64_t *)step->operand_flags[operand].data,
        .largest = (float *)move->scales.data,
    };
    TRY(runtime.clear(job.flags, to.data - (char *)job.flags, scope->stream.handle));
    to.shape[k_axis_of(&to, operand)] = from.shape[k_axis_of(&from, operand)];
    if (job.k_is_last != (operand == ROLE_A)) {
        view_swap_axes(&to, row_axis(&to), column_axis(&to));
        view_swap_axes(&from, row_axis(&from), column_axis(&from));
    }
    job.copy.transposes = view_fastest_matrix_axis(&from) != column_axis(&from);
    const int64_t count = describe_copy(&job.copy, &to, &from);
    for (int64_t index = 0; index < count; index++) {
        aim_copy(&job.copy, &to, &from, index);
        TRY(runtime.launch_split(&job, scope->stream.handle));
        if (job.largest) job.largest += view_count(&to, row_axis(&to)) / count * lines;
    }
    job.shifts = to.type == TYPE_BF16;
    for (int64_t index = 0; index < count && job.shifts; index++) {
        aim_copy(&job.copy, &to, &from, index);
        TRY(runtime.launch_split(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
