// Only sums of very large values get here, so a plain loop makes their estimates.
#include "cpu/epilogue/unwrap.h"

#include "cpu/epilogue/apply.h"
#include "problem/formulas/unwrap.h"

static void read_doubles(double *to, const Operand *operand, char *from, int count) {
    const Line line = {from, operand->extent_stride, operand->view->type, operand->view->swapped};
    convert_line(dense_line(to, TYPE_F64), line, TYPE_F64, count);
}

Line unwrap_sums(Driver *driver, const Block *block, Line sums, int row, int first_column,
                 int count) {
    enum { TERMS_BETWEEN_CHECKS = 1 << 12 };
    const Operand *a = &driver->a, *b = &driver->b;
    char *of_a = block->a + row * a->extent_stride,
         *of_b = block->b + first_column * b->extent_stride;
    double estimates[MAX_EPILOGUE_LINE] = {0}, values[MAX_EPILOGUE_LINE];
    for (int64_t k = 0; k < driver->k; k++) {
        if (k % TERMS_BETWEEN_CHECKS == 0 && driver_has_stopped(driver, block)) break;
        double factor = 0;
        read_doubles(&factor, a, of_a + k * a->k_stride, 1);
        read_doubles(values, b, of_b + k * b->k_stride, count);
        for (int i = 0; i < count; i++) estimates[i] += factor * values[i];
    }
    // A sum that did not wrap is rounded only once.
    float floats[MAX_EPILOGUE_LINE];
    convert_line(dense_line(floats, TYPE_F32), sums, TYPE_F32, count);
    convert_line(dense_line(values, TYPE_F64), sums, TYPE_F64, count);
    for (int i = 0; i < count; i++) {
        const double lost = lost_to_wrapping(values[i], estimates[i]);
        values[i] += lost;
        if (lost != 0) floats[i] = (float)values[i];
    }
    const Type type = driver->problem->arithmetic.epilogue;
    memcpy(sums.data, type == TYPE_F32 ? (void *)floats : values, (size_t)count * type_size(type));
    return dense_line(sums.data, type);
}
