#include "core/host_copy.h"

#include <stdatomic.h>

#include "core/convert.h"
#include "core/integers.h"
#include "core/thread_pool.h"

// Long enough to be worth waking a thread for.
enum { TASK_BYTES = 256 << 10 };

typedef struct {
    View to, from;
    int64_t size;
    int64_t task_size;
    atomic_bool overflowed;
} Copy;

static void copy_range(void *context, int64_t task, int seat) {
    (void)seat;
    Copy *copy = context;
    const int rank = copy->to.rank;
    const int64_t line_length = copy->to.shape[rank - 1];
    const int64_t end = smaller((task + 1) * copy->task_size, copy->size);
    for (int64_t at = task * copy->task_size; at < end;) {
        const int64_t count = smaller(line_length - at % line_length, end - at);
        const Line to = view_line(&copy->to, view_address(&copy->to, rank, at), rank - 1);
        const Line from = view_line(&copy->from, view_address(&copy->from, rank, at), rank - 1);
        if (convert_line(to, from, to.type, count)) copy->overflowed = true;
        at += count;
    }
}

bool host_copy(const View *to, const View *from, int threads) {
    Copy copy = {*to, *from, view_size(to), TASK_BYTES / type_size(from->type), false};
    views_simplify(&copy.to, &copy.from);
    const int64_t tasks = divide_up(copy.size, copy.task_size);
    parallel_for(threads_for(threads, tasks), tasks, copy_range, &copy);
    return copy.overflowed;
}
