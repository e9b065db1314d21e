#include "cpu/epilogue/finish_row.h"

#include "base/integers.h"
#include "base/minifloat.h"
#include "cpu/epilogue/apply.h"
#include "cpu/epilogue/unwrap.h"

// Returns the totals so far.
static Line add_to_totals(char *totals, Line sums, int64_t count) {
    if (sums.type == TYPE_I32) {
        for (int i = 0; i < count; i++) ((int64_t *)totals)[i] += ((int32_t *)sums.data)[i];
        return dense_line(totals, TYPE_I64);
    }
    float *floats = (float *)sums.data;
    double *doubles = (double *)sums.data;
    for (int i = 0; i < count && sums.type == TYPE_F32; i++)
        floats[i] = with_gpus_nan((float)(((double *)totals)[i] += floats[i]));
    for (int i = 0; i < count && sums.type == TYPE_F64; i++)
        doubles[i] = ((double *)totals)[i] += doubles[i];
    return sums;
}

// Adds the imaginary unit times the second row to the first, which are complex if b is. If it is
// real, the elements take the place of `spare`.
static Line combine_parts(const Driver *driver, Sums sums, void *spare, int64_t count) {
    const Type type = driver_element_type(driver);
    if (driver->a.parts == 1) return dense_line(sums.start, type);
#define COMBINE(Number)                                                                            \
    {                                                                                              \
        __typeof__(Number) *restrict real = (Number *)sums.start, *restrict to = spare;            \
        const Number *restrict imaginary = (const Number *)(sums.start + sums.pitch);              \
        for (int64_t i = 0; i < count && driver->b.parts == 2; i++) {                              \
            real[2 * i] -= imaginary[2 * i + 1];                                                   \
            real[2 * i + 1] += imaginary[2 * i];                                                   \
        }                                                                                          \
        for (int64_t i = 0; i < count && driver->b.parts == 1; i++) {                              \
            to[2 * i] = real[i];                                                                   \
            to[2 * i + 1] = imaginary[i];                                                          \
        }                                                                                          \
    }
    if (type == TYPE_C64) COMBINE(float)
    if (type == TYPE_C128) COMBINE(double)
#undef COMBINE
    return dense_line(driver->b.parts == 2 ? sums.start : spare, type);
}

void finish_elements(Driver *driver, const Block *block, Line elements, Position position, int axis,
                     int64_t count) {
    const Problem *p = driver->problem;
    for (int64_t done = 0; done < count; done += MAX_EPILOGUE_LINE) {
        char *at[ROLE_COUNT] = {0};
        FOR_EACH_ROLE (role, problem_roles(p) & EPILOGUE_ROLES) {
            const View *view = &p->views[role];
            if (!block->at[role]) continue;
            at[role] = block->at[role] + position.matrix * view->strides[driver->run_axis] +
                       offset_in_result(driver, view, position.row, position.column) +
                       done * view->strides[axis];
        }
        Line line = elements;
        line.data += done * line.stride;
        driver_note_overflow(driver, cpu_finish_line(p, driver->kernel->backend, line, at, axis,
                                                     (int)min(count - done, MAX_EPILOGUE_LINE)));
    }
}

void finish_row(Driver *driver, const Block *block, Sums sums, int row, int first_column,
                int count) {
    const int64_t a_parts = driver->a.parts, b_parts = driver->b.parts;
    const int end = first_column + count;
    for (int column = first_column; column < end; column += MAX_EPILOGUE_LINE) {
        const int length = (int)min(end - column, MAX_EPILOGUE_LINE);
        Line line = dense_line(sums.start, driver->sum_type);
        for (int64_t part = 0; part < a_parts && block->totals; part++) {
            char *totals = block->totals + (row * a_parts + part) * block->totals_pitch +
                           column * b_parts * TOTAL_BYTES;
            line =
                add_to_totals(totals, dense_line(sums.start + part * sums.pitch, driver->sum_type),
                              length * b_parts);
        }
        if (block->is_last_slice) {
            double spare[2 * MAX_EPILOGUE_LINE];
            if (a_parts * b_parts > 1) line = combine_parts(driver, sums, spare, length);
            if (driver->may_wrap) line = unwrap_sums(driver, block, line, row, column, length);
            finish_elements(driver, block, line, (Position){0, row, column},
                            result_axis(driver, false), length);
        }
        sums.start += length * b_parts * type_size(driver->sum_type);
    }
}
