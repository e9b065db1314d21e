#include "host/copy.h"

#include "base/integers.h"
#include "host/convert.h"
#include "host/streaming.h"

enum {
    SMALLEST_PIECE = 16 << 10,
    LARGEST_PIECE = 128 << 10,
    HUGE_PAGE = 2 << 20,
    SHORTEST_STREAMED_LINE = 512,
    CONVERTED_AT_ONCE = 256,
    PREFETCH_BYTES = 4096,
};

// How far ahead of a source element lies the one that is read PREFETCH_BYTES later.
static int64_t prefetch_distance(const View *from) {
    const int last = from->rank - 1;
    const int64_t line_bytes = from->shape[last] * type_size(from->type);
    if (last == 0 || line_bytes > 4 * PREFETCH_BYTES) return PREFETCH_BYTES;
    return ceil_div(PREFETCH_BYTES, line_bytes) * from->strides[last - 1];
}

static bool stream_line(Line to, Line from, int64_t count, int64_t distance) {
    if (to.type == from.type && line_is_plain(from)) {
        stream_bytes(to.data, from.data, count * to.stride, distance);
        return false;
    }
    _Alignas(64) char converted[CONVERTED_AT_ONCE * sizeof(double[2])];
    bool overflowed = false;
    for (int64_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        const int64_t length = min(CONVERTED_AT_ONCE, count - done);
        if (from.stride == type_size(from.type)) {
            prefetch_bytes(from.data, length * from.stride, distance);
        }
        overflowed |= convert_line(dense_line(converted, to.type), from, to.type, length);
        stream_bytes(to.data + done * to.stride, converted, length * to.stride, 0);
        from.data += length * from.stride;
    }
    return overflowed;
}

static bool copy_range(const HostCopy *copy, int64_t at, int64_t end) {
    const int rank = copy->to.rank, last = rank - 1;
    const int64_t line_length = copy->to.shape[last], distance = prefetch_distance(&copy->from);
    Line to = view_line(&copy->to, NULL, last), from = view_line(&copy->from, NULL, last);
    int64_t whole_lines_ahead = 0;
    bool overflowed = false;
    for (int64_t count = 0; at < end; at += count) {
        // Working out an address takes divisions, which would cost more than a short line's copy.
        if (whole_lines_ahead-- > 0) {
            to.data += copy->to.strides[last - 1];
            from.data += copy->from.strides[last - 1];
            count = min(line_length, end - at);
        } else {
            to.data = view_address(&copy->to, rank, at);
            from.data = view_address(&copy->from, rank, at);
            count = min(line_length - at % line_length, end - at);
            const int64_t lines = last > 0 && count == line_length ? copy->to.shape[last - 1] : 1;
            whole_lines_ahead = lines - 1 - at / line_length % lines;
        }
        const bool streams = count * to.stride >= SHORTEST_STREAMED_LINE && line_is_plain(to);
        overflowed |= streams ? stream_line(to, from, count, distance)
                              : convert_line(to, from, to.type, count);
        if (copy->demotes && line_is_plain(from)) demote_bytes(from.data, count * from.stride);
    }
    stream_fence();
    return overflowed;
}

// A place that is being given to a later copy never matches, as its first task is written before
// its end, and read after it.
static int place_of_task(const Copier *copier, int64_t task) {
    int place = 0;
    while (task >= copier->places[place].end_task || task < copier->places[place].first_task) {
        place++;
    }
    return place;
}

static void copy_piece(void *context, int64_t task, int seat) {
    (void)seat;
    Copier *copier = context;
    const int place = place_of_task(copier, task);
    const HostCopy *copy = &copier->copies[place];
    const int64_t at = (task - copier->places[place].first_task) * copy->piece_size;
    if (copy->only_touches) {
        memset(view_address(&copy->to, copy->to.rank, at), 0, type_size(copy->to.type));
    } else if (copy_range(copy, at, min(at + copy->piece_size, copy->size))) {
        copier->overflowed = true;
    }
    copier->places[place].unfinished--;
}

void copier_open(Copier *copier, int threads) {
    job_open(&copier->job, threads, copy_piece, copier);
    memset(copier->places, 0, sizeof copier->places);
    copier->overflowed = false;
}

static void add_pieces(Copier *copier, int place, int64_t piece_size) {
    HostCopy *copy = &copier->copies[place];
    copy->size = view_size(&copy->to);
    copy->piece_size = piece_size;
    const int64_t pieces = ceil_div(copy->size, piece_size);
    copier->places[place].unfinished = pieces;
    copier->places[place].first_task = copier->job.count;
    copier->places[place].end_task = copier->job.count + pieces;
    job_add(&copier->job, pieces);
}

void copier_start(Copier *copier, int place, const View *to, const View *from, bool demotes) {
    HostCopy *copy = &copier->copies[place];
    view_copy(&copy->to, to);
    view_copy(&copy->from, from);
    views_simplify(&copy->to, &copy->from);
    copy->only_touches = false;
    copy->demotes = demotes;
    const int64_t size = max(type_size(to->type), type_size(from->type));
    const int64_t share = view_size(to) * size / (copier->job.most_helpers + 1) / 2;
    const int64_t bytes = round_up(min(max(share, 1), LARGEST_PIECE), SMALLEST_PIECE);
    add_pieces(copier, place, bytes / size);
}

void copier_start_touching(Copier *copier, int place, const View *to) {
    const int64_t pages = view_span(to) / HUGE_PAGE;
    if (pages == 0) return;
    view_copy(&copier->copies[place].to, to);
    copier->copies[place].only_touches = true;
    add_pieces(copier, place, ceil_div(view_size(to), pages));
}

bool copier_close(Copier *copier) {
    job_abandon(&copier->job);
    job_close(&copier->job);
    return copier->overflowed;
}

bool host_copy(const View *to, const View *from, int threads) {
    Copier copier;
    copier_open(&copier, threads_for(threads, view_size(to) / SMALLEST_PIECE));
    copier_start(&copier, 0, to, from, false);
    while (copier_work(&copier)) continue;
    return copier_close(&copier);
}
