#include "python/accelerate/float_errors.h"

#include <fenv.h>

#include "base/integers.h"
#include "base/slabs.h"
#include "host/tasks.h"

enum { HAS_INFINITY = 1, HAS_NAN = 2 };

// A float's magnitude is ordered as its bits are, so only a run that reaches infinity's is
// searched.
#define DEFINE_SCAN(name, Bits, INFINITE)                                                          \
    static unsigned name(const char *data, int64_t stride, int64_t count) {                        \
        const Bits magnitude = (Bits) - 1 >> 1, least_exponent = (INFINITE) & -(INFINITE);         \
        Bits carries = 0;                                                                          \
        for (int64_t i = 0; i < count && stride == sizeof(Bits); i++)                              \
            carries |= (((const Bits *)data)[i] & magnitude) + least_exponent;                     \
        if (stride == sizeof(Bits) && carries <= magnitude) return 0;                              \
        unsigned found = 0;                                                                        \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const Bits bits = *(const Bits *)(data + i * stride) & magnitude;                      \
            found |= bits > (INFINITE) ? HAS_NAN : bits == (INFINITE) ? HAS_INFINITY : 0;          \
        }                                                                                          \
        return found;                                                                              \
    }

DEFINE_SCAN(scan_halves, uint16_t, 0x7c00)
DEFINE_SCAN(scan_floats, uint32_t, 0x7f800000U)
DEFINE_SCAN(scan_doubles, uint64_t, UINT64_C(0x7ff) << 52)

typedef struct {
    Slabs slabs;
    atomic_uint found;
} Scan;

static void scan_slab(void *context, int64_t index, int seat) {
    (void)seat;
    Scan *scan = context;
    View slab, same;
    slabs_get(&scan->slabs, index, &slab, &same);
    const int last = slab.rank - 1;
    unsigned (*const scan_line)(const char *, int64_t, int64_t) =
        slab.type == TYPE_F16   ? scan_halves
        : slab.type == TYPE_F32 ? scan_floats
                                : scan_doubles;
    unsigned found = 0;
    for (int64_t line = 0, lines = view_count(&slab, last); line < lines; line++)
        found |= scan_line(view_address(&slab, last, line), slab.strides[last], slab.shape[last]);
    if (found) scan->found |= found;
}

static Status go_on(Run *run) {
    (void)run;
    return STATUS_OK;
}

static unsigned find_special_values(const View *array, int threads) {
    if (view_size(array) == 0) return 0;
    View parts, same;
    view_copy(&parts, array);
    view_collapse(&parts);
    if (type_is_complex(parts.type)) view_add_axis_of_parts(&parts);
    view_copy(&same, &parts);
    views_simplify(&parts, &same);
    Scan scan;
    scan.found = 0;
    slabs_cut(&scan.slabs, &parts, &same, 8 * (int64_t)TASK_ELEMENTS);
    run_tasks(&(Run){.threads = threads, .check_in = go_on}, scan.slabs.count, scan_slab, &scan);
    return scan.found;
}

int float_errors_of(const Problem *p, int threads) {
    const unsigned made = type_is_integer(p->d.type) ? 0 : find_special_values(&p->d, threads);
    if (!made) return 0;
    const unsigned given =
        find_special_values(&p->a, threads) | find_special_values(&p->b, threads);
    return (given ? 0 : FE_OVERFLOW) | (made & ~given & HAS_NAN ? FE_INVALID : 0);
}
