#include "cpu/finish_row.h"

#include "base/integers.h"
#include "base/minifloat.h"
#include "cpu/epilogue.h"
#include "cpu/unwrap.h"

// Returns the totals so far.
static Line add_to_totals(char *totals, Line sums, int count) {
    if (sums.type == TYPE_I32) {
        for (int i = 0; i < count; i++) ((int64_t *)totals)[i] += ((int32_t *)sums.data)[i];
        return dense_line(totals, TYPE_I64);
    }
    float *floats = (float *)sums.data;
    for (int i = 0; i < count; i++)
        floats[i] = with_gpus_nan((float)(((double *)totals)[i] += floats[i]));
    return sums;
}

void finish_row(Driver *driver, const Block *block, char *sums, int row, int first_column,
                int count) {
    const Problem *p = driver->problem;
    for (int done = 0; done < count; done += MAX_EPILOGUE_LINE) {
        const int length = (int)min(count - done, MAX_EPILOGUE_LINE);
        Line line =
            dense_line(sums + (int64_t)done * type_size(driver->sum_type), driver->sum_type);
        if (block->totals) {
            const int64_t first = (int64_t)row * driver->block_n + first_column + done;
            line = add_to_totals(block->totals + first * TOTAL_BYTES, line, length);
        }
        if (!block->is_last_slice) continue;
        if (driver->may_wrap)
            line = unwrap_sums(driver, block, line, row, first_column + done, length);
        char *at[ROLE_COUNT] = {0};
        FOR_EACH_ROLE (role, problem_roles(p) & EPILOGUE_ROLES) {
            if (!block->at[role]) continue;
            at[role] = block->at[role] +
                       offset_in_result(driver, &p->views[role], row, first_column + done);
        }
        driver_note_overflow(driver, cpu_finish_line(p, driver->kernel->backend, line, at,
                                                     result_axis(driver, false), length));
    }
}
