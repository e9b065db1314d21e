#include "cpu/driver.h"

#include <math.h>

#include "base/integers.h"

void driver_check_in(Driver *driver) {
    if (driver->stopped) return;
    Run *run = driver->run;
    run->multiply_adds =
        fmax(run->multiply_adds, driver->earlier_multiply_adds + (double)driver->multiply_adds);
    if (run_check_in(run) != STATUS_OK) driver->stopped = true;
}

bool driver_has_stopped(Driver *driver, const Block *block) {
    if (block->seat == 0) driver_check_in(driver);
    return driver->stopped;
}

void driver_swap_operands(Driver *driver) {
    const Operand a = driver->a;
    const int64_t m = driver->m;
    driver->a = driver->b;
    driver->b = a;
    driver->m = driver->n;
    driver->n = m;
    driver->is_swapped = !driver->is_swapped;
}

static int64_t runs_along(const Driver *driver, int axis) {
    const int64_t length = driver->problem->d.shape[axis];
    return axis == driver->run_axis ? ceil_div(length, driver->block_matrices) : length;
}

int64_t driver_count_runs(const Driver *driver) {
    int64_t runs = 1;
    for (int axis = 0; axis < problem_batch_axes(driver->problem); axis++)
        runs *= runs_along(driver, axis);
    return runs;
}

Block driver_block_at(const Driver *driver, int64_t run, int64_t row, int64_t column) {
    const Problem *p = driver->problem;
    Block block = {row, column, (int)min(driver->block_m, driver->m - row),
                   (int)min(driver->block_n, driver->n - column), .matrices = 1};
    const Role of_a = driver->is_swapped ? ROLE_B : ROLE_A, of_b = ROLE_B - of_a;
    int64_t offsets[ROLE_COUNT] = {0};
    offsets[of_a] = row * driver->a.extent_stride;
    offsets[of_b] = column * driver->b.extent_stride;
    FOR_EACH_ROLE (role, problem_roles(p) & EPILOGUE_ROLES)
        offsets[role] = offset_in_result(driver, &p->views[role], row, column);
    for (int axis = problem_batch_axes(p) - 1; axis >= 0; axis--) {
        int64_t index = take_digit(&run, runs_along(driver, axis));
        if (axis == driver->run_axis) {
            index *= driver->block_matrices;
            block.matrices = (int)min(driver->block_matrices, p->d.shape[axis] - index);
        }
        FOR_EACH_ROLE (role, problem_roles(p))
            offsets[role] += index * p->views[role].strides[axis];
    }
    FOR_EACH_ROLE (role, problem_roles(p)) {
        if (p->views[role].data) block.at[role] = p->views[role].data + offsets[role];
    }
    block.a = block.at[of_a];
    block.b = block.at[of_b];
    return block;
}

bool driver_needs_no_epilogue(const Driver *driver) {
    const Problem *p = driver->problem;
    const Type type = driver_element_type(driver);
    const Scalar alpha = p->epilogue.alpha;
    return !driver_has_totals(driver) && !problem_reads_c(p) &&
           epilogue_class(&p->epilogue) == EPILOGUE_LINEAR && alpha.real == 1 &&
           alpha.imaginary == 0 && driver->kernel->sum_type == driver->sum_type &&
           type == p->arithmetic.result && type == p->d.type && !p->d.swapped &&
           (driver->n == 1 || p->d.strides[result_axis(driver, false)] == type_size(type));
}
