// Launches the steps that multiply, mirror and finish, and that of a gate's gradients.
#include "gpu/matrices.h"
#include "gpu/steps.h"

static StreamK stream_k_of(const Multiplication *multiply) {
    const int blocks = multiply->choice.stream_k_blocks;
    if (blocks == 0) return (StreamK){0};
    char *start = multiply->handoffs.data;
    return (StreamK){blocks, (uint64_t *)start, start + stream_k_flag_bytes(blocks)};
}

static Offsets offsets_of(const Problem *p) {
    if (!problem_is_grouped(p)) return (Offsets){0};
    const View *view = &p->views[ROLE_OFFSETS];
    const bool is_of_k = p->ragged.axis == RAGGED_K;
    return (Offsets){.axis = p->ragged.axis,
                     .type = view->type,
                     .data = view->data,
                     .stride = view->strides[column_axis(view)],
                     .experts = is_of_k ? problem_batch(p) : problem_experts(p),
                     .first_expert = p->ragged.first_expert,
                     .first_row = p->ragged.first_row,
                     .length = is_of_k ? problem_k(p) : problem_m(p)};
}

static Matrices matrices_if_read(const Problem *p, Role role, int64_t loop_index) {
    return problem_reads(p, role) ? matrices(&p->views[role], loop_index) : (Matrices){0};
}

Status multiply_on_gpu(const GpuScope *scope, const Step *step) {
    const Multiplication *multiply = &step->multiply;
    const Problem *p = &multiply->problem;
    const Choice *choice = &multiply->choice;
    const GpuTraits *gpu = &gpu_description(scope->device)->traits;
    Launcher *launcher = choice->kernel->gpu.launch[p->ragged.axis][epilogue_class(&p->epilogue)];
    for (int64_t index = 0; index < count_launches(&p->d); index++) {
        Launch launch = {
            .shape = result_shape(&p->d, choice->partition.slices),
            .k = problem_k(p),
            .slice_depth = choice->slice_depth,
            .a = matrices(&p->a, index),
            .b = matrices(&p->b, index),
            .a_major = multiply->majors[ROLE_A],
            .b_major = multiply->majors[ROLE_B],
            .cluster = choice->partition.cluster,
            .multiprocessors = gpu->multiprocessors,
            .most_shared_bytes = gpu->shared_bytes,
            .epilogue = device_epilogue(p, index),
            .predicate = bound_predicate(step, step->predicate),
            .stream_k = stream_k_of(multiply),
            .groups = {p->format, matrices_if_read(p, ROLE_GROUP_SCALE, index),
                       matrices_if_read(p, ROLE_GROUP_ZERO, index),
                       matrices_if_read(p, ROLE_X_GROUP_SCALE, index)},
            .offsets = offsets_of(p),
            .gate = matrices_if_read(p, ROLE_GATE, index),
            .is_triangular = choice->is_triangular,
            .is_transposed = p->transposed && !p->is_of_symmetric,
        };
        launch.shape.n = problem_n(p);
        for (Role operand = ROLE_A; operand <= ROLE_B && multiply->undoes_scales; operand++)
            launch.largest[operand] = matrices(&multiply->largest[operand], index);
        if (step->guard.tiles != EVERY_TILE)
            launch.verdicts =
                (Verdicts){matrices(&step->guard.verdicts, index), step->guard.is_complex,
                           (uint32_t *)multiply->unit_list.data};
        TRY(launcher(&launch, scope->stream.handle));
    }
    return STATUS_OK;
}

Status finish_on_gpu(const GpuScope *scope, const Step *step) {
    const Finishing *finishing = &step->finish;
    const PartialSums *sums = &finishing->sums, *estimates = &finishing->estimates;
    for (int64_t index = 0; index < count_launches(&sums->view); index++) {
        Finish finish = {
            .shape = result_shape(&sums->view, sums->slices),
            .sums = matrices(&sums->view, index),
            .to_imaginary = {sums->to_imaginary[ROLE_A], sums->to_imaginary[ROLE_B]},
            .epilogue = device_epilogue(&finishing->problem, index),
            .is_unsigned = finishing->problem.arithmetic.sum == TYPE_U64,
            .adds_in_float64 = finishing->adds_in_float64,
            .predicate = bound_predicate(step, sums->predicate),
            .gate_sums = matrices_if_read(&finishing->problem, ROLE_GATE_SUMS, index),
            .offsets = offsets_of(&finishing->problem),
            .slice_depth = sums->slice_depth,
        };
        if (type_is_complex(finish.sums.type)) {
            finish.sums.type = type_part(finish.sums.type);
            finish.to_imaginary[ROLE_B] = type_size(finish.sums.type);
        }
        if (estimates->slices > 0) {
            finish.estimates = matrices(&estimates->view, index);
            finish.estimate_slice_stride = result_shape(&estimates->view, 1).slice_stride;
            finish.estimate_predicate = bound_predicate(step, estimates->predicate);
        }
        TRY(runtime.launch_finish(&finish, scope->stream.handle));
    }
    return STATUS_OK;
}

Status mirror_on_gpu(const GpuScope *scope, const Step *step) {
    const View *view = &step->mirror.view;
    for (int64_t index = 0; index < count_launches(view); index++) {
        const Mirror job = {result_shape(view, step->mirror.slices), matrices(view, index),
                            bound_guard(step)};
        TRY(runtime.launch_mirror(&job, scope->stream.handle));
    }
    return STATUS_OK;
}

Status gate_gradients_on_gpu(const GpuScope *scope, const Step *step) {
    const GatePass *pass = &step->gate_pass;
    const View *of_result = &pass->of_result;
    const GateGradients job = {
        of_result->data,      pass->preactivations.data, pass->of_preactivations.data,
        view_size(of_result), of_result->type,           pass->activation};
    return runtime.launch_gate_gradients(&job, scope->stream.handle);
}
