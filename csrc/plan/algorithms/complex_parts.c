// A complex product is the real products of its operands' parts, which are only views of them. One
// real product with two more batch axes makes all four, on any back end, and a last step combines
// them.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

// Where parts and lines alternate evenly, they are simply twice as many lines. Thin operands stay
// as they are, or their layout would decide the CPU's order of summation.
static bool folds_parts_into_lines(const View *view, Role operand) {
    const int axis = mn_axis_of(view, operand);
    return type_is_complex(view->type) && view->strides[axis] == type_size(view->type) &&
           view->shape[axis] > MOST_THIN_ROWS;
}

void plan_take_parts(Plan *plan, View *products) {
    Problem *p = &plan->problem;
    Combination *combination = &plan->combination;
    plan->combines = true;
    view_copy(&combination->c, &p->c);
    combination->alpha = p->alpha;
    combination->beta = p->beta;
    combination->result = p->arithmetic.result;

    // a's parts, and then b's, become the last two batch axes.
    const int first_axis = row_axis(&p->d);
    int axes[2];
    for (Role role = ROLE_A; role <= ROLE_D; role++) {
        view_insert_axis(&p->views[role], first_axis);
        view_insert_axis(&p->views[role], first_axis);
    }
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View *view = &p->views[operand];
        const bool folds = folds_parts_into_lines(view, operand);
        const int axis = axes[operand] =
            folds ? mn_axis_of(view, operand) : first_axis + (int)operand;
        if (!type_is_complex(view->type)) continue;
        view->type = type_part(view->type);
        view->strides[axis] = problem_reads(p, operand) ? type_size(view->type) : 0;
        view->shape[axis] *= 2;
        p->d.shape[axis] *= 2;
        if (!folds) p->views[ROLE_B - operand].shape[axis] = 2;
    }

    p->d.type = p->arithmetic.result = p->arithmetic.epilogue;
    plan_reserve(plan, &p->d, p->d.device, view_lay_out(&p->d));
    view_copy(&p->c, &p->d);
    view_mark_unread(&p->c);
    p->alpha = SCALAR_ONE;
    p->beta = SCALAR_ZERO;

    view_copy(products, &p->d);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        const int axis = axes[operand];
        combination->to_imaginary[operand] =
            products->shape[axis] > 1 ? products->strides[axis] : 0;
        products->shape[axis] = (products->shape[axis] + 1) / 2;
        products->strides[axis] *= 2;
    }
    view_remove_axis(products, first_axis);
    view_remove_axis(products, first_axis);
    problem_merge_batch_axes(p);
}
