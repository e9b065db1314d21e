#include "exec/pipeline.h"

#include <stdlib.h>

#include "gpu/steps.h"

_Static_assert(MOST_QUEUED >= CHUNKS_IN_FLIGHT * (ROLE_COUNT - 2),
               "the link must hold every tile's uploads");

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

Status bind_chunk(Plan *plan, const ChunkIterator *iterator, const Workspace *workspace) {
    // The workspace was sized from a sample of the chunks.
    if (plan->device_workspace_bytes >
        iterator_share_start(iterator) + iterator->chunking->chunk_bytes) {
        return fail(STATUS_DEVICE_ERROR, "a tile outgrew its workspace, which is a bug in tcgemm");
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
    const Plan *plan = &chunk->plan;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step_uploads(step)) TRY(transfers_upload(queue, &step->to, &step->from));
    }
    chunk->tickets[UP] = transfers_ticket(queue, UP);
    return STATUS_OK;
}

// A plan has at most one download, as its last step.
static Status launch(TransferQueue *queue, Chunk *chunk) {
    const Plan *plan = &chunk->plan;
    const Step *last = &plan->steps[plan->step_count - 1];
    TRY(transfers_await_uploads(queue));
    for (const Step *step = plan->steps; step <= last; step++) {
        if (!step_works_on_host(step)) TRY(gpu_launch_step(queue->scope, plan, step));
    }
    TRY(last->to.device == HOST ? transfers_download(queue, &last->to, &last->from)
                                : transfers_mark(queue));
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
        if (p->launched < p->planned && transfers_is_done(queue, UP, chunk->tickets[UP])) {
            TRY(launch(queue, chunk));
            p->launched++;
        }
        chunk = chunk_number(p, p->retired);
        if (p->retired < p->launched && transfers_is_done(queue, DOWN, chunk->tickets[DOWN])) {
            queue->run->multiply_adds = chunk->multiply_adds;
            p->retired++;
        }
        TRY(transfers_advance(queue, moves == p->planned + p->launched + p->retired));
    }
    return STATUS_OK;
}

Status pipeline_run(TransferQueue *queue, const Chunking *chunking, const Workspace *workspace) {
    Pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    pipeline->queue = queue;
    pipeline->planned = pipeline->launched = pipeline->retired = 0;
    iterator_begin(&pipeline->iterator, chunking, false);
    const Status status = run_chunks(pipeline, workspace);
    free(pipeline);
    return status;
}
