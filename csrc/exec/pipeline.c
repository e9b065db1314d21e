#include "exec/pipeline.h"

#include <stdlib.h>

#include "gpu/steps.h"
#include "plan/chunking/iterator.h"

_Static_assert(MOST_QUEUED >= CHUNKS_IN_FLIGHT * (ROLE_COUNT - 4),
               "the queue must hold every chunk's uploads");

typedef struct {
    Plan plan;
    int64_t tickets[DIRECTIONS];
    double multiply_adds; // that are done when it is
} Chunk;

// Chunks are planned, launched and retired in order. Each takes over the workspace of one that has
// retired, so no upload needs to wait for a kernel.
typedef struct {
    TransferQueue *queue;
    ChunkIterator iterator;
    int64_t planned, launched, retired;
    Chunk chunks[CHUNKS_IN_FLIGHT];
} Pipeline;

// Turns the offsets of the iterator's latest plan into addresses.
static Status bind_chunk(Plan *plan, const ChunkIterator *iterator, const Workspace *workspace) {
    TRY(plan_check(plan));
    // The workspace was sized from a sample of the chunks.
    if (plan->device_workspace_bytes >
        iterator_share_start(iterator) + iterator->chunking->chunk_bytes) {
        return fail(STATUS_DEVICE_ERROR, "a chunk outgrew its workspace, which is a bug in tcgemm");
    }
    plan_bind(plan, plan->device, workspace->on_device);
    plan_bind(plan, HOST, workspace->on_host);
    return STATUS_OK;
}

static Chunk *chunk_number(Pipeline *pipeline, int64_t number) {
    return &pipeline->chunks[number % CHUNKS_IN_FLIGHT];
}

// An upload depends on no other step of its plan.
static Status queue_uploads(TransferQueue *queue, Chunk *chunk) {
    for (const Step *step = chunk->plan.first; step; step = step->next) {
        if (step->kind == STEP_UPLOAD)
            TRY(transfers_upload(queue, &step->move.to, &step->move.from));
    }
    chunk->tickets[UP] = transfers_ticket(queue, UP);
    return STATUS_OK;
}

// No other step of a plan depends on its downloads, and if it has any, it ends with one.
static Status launch(TransferQueue *queue, Chunk *chunk) {
    TRY(transfers_await_uploads(queue));
    for (const Step *step = chunk->plan.first; step; step = step->next) {
        if (!step_is_transfer(step)) TRY(gpu_launch_step(queue->scope, step));
        if (step->kind == STEP_DOWNLOAD)
            TRY(transfers_download(queue, &step->move.to, &step->move.from));
    }
    if (chunk->plan.last->kind != STEP_DOWNLOAD) TRY(transfers_mark(queue));
    chunk->tickets[DOWN] = transfers_ticket(queue, DOWN);
    return STATUS_OK;
}

static Status run_chunks(Pipeline *p, const Workspace *workspace) {
    TransferQueue *queue = p->queue;
    while (!p->iterator.has_ended || p->retired < p->planned) {
        const int64_t moves = p->planned + p->launched + p->retired;
        Chunk *chunk = chunk_number(p, p->planned);
        if (p->planned - p->retired < p->iterator.chunking->depth &&
            iterator_next(&p->iterator, &chunk->plan)) {
            TRY(bind_chunk(&chunk->plan, &p->iterator, workspace));
            chunk->multiply_adds = p->iterator.multiply_adds;
            TRY(queue_uploads(queue, chunk));
            p->planned++;
        }
        chunk = chunk_number(p, p->launched);
        if (p->launched < p->planned && transfers_are_done(queue, UP, chunk->tickets[UP])) {
            TRY(launch(queue, chunk));
            p->launched++;
        }
        chunk = chunk_number(p, p->retired);
        if (p->retired < p->launched && transfers_are_done(queue, DOWN, chunk->tickets[DOWN])) {
            queue->run->multiply_adds = chunk->multiply_adds;
            p->retired++;
        }
        TRY(transfers_advance(queue, moves == p->planned + p->launched + p->retired));
    }
    return STATUS_OK;
}

Status run_chunks_overlapped(const Runner *runner, const Chunking *chunking,
                             const Workspace *workspace) {
    Pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    pipeline->queue = runner->queue;
    pipeline->planned = pipeline->launched = pipeline->retired = 0;
    iterator_begin(&pipeline->iterator, chunking, false);
    for (int i = 0; i < CHUNKS_IN_FLIGHT; i++)
        plan_begin(&pipeline->chunks[i].plan, chunking->whole->device);
    const Status status = run_chunks(pipeline, workspace);
    for (int i = 0; i < CHUNKS_IN_FLIGHT; i++) plan_clear(&pipeline->chunks[i].plan);
    free(pipeline);
    return status;
}

static Status run_chunk(const Runner *runner, Plan *plan, const ChunkIterator *iterator,
                        const Workspace *workspace) {
    TRY(bind_chunk(plan, iterator, workspace));
    TRY(run_plan(runner, plan));
    runner->run->multiply_adds = iterator->multiply_adds;
    return run_check_in(runner->run);
}

Status run_chunks_in_turn(const Runner *runner, const Chunking *chunking,
                          const Workspace *workspace) {
    ChunkIterator iterator;
    Plan plan;
    iterator_begin(&iterator, chunking, false);
    plan_begin(&plan, chunking->whole->device);
    Status status = STATUS_OK;
    while (status == STATUS_OK && iterator_next(&iterator, &plan))
        status = run_chunk(runner, &plan, &iterator, workspace);
    plan_clear(&plan);
    return status;
}
