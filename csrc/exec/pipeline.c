#include "exec/pipeline.h"

#include <stdlib.h>

#include "gpu/steps.h"

_Static_assert(MOST_QUEUED >= TILES_IN_FLIGHT * (ROLE_COUNT - 2),
               "the link must hold every tile's uploads");

typedef struct {
    Plan plan;
    int64_t tickets[DIRECTIONS];
    double multiply_adds; // that are done when it is
} Tile;

// Tiles are planned, launched and retired in order. Each takes over the workspace of one that has
// retired, so no upload needs to wait for a kernel.
typedef struct {
    Link *link;
    Walk walk;
    int64_t planned, launched, retired;
    Tile tiles[TILES_IN_FLIGHT];
} Pipeline;

Status bind_tile(Plan *plan, const Walk *walk, const Workspace *workspace) {
    // The workspace was sized from a sample of the tiles.
    if (plan->device_workspace_bytes > walk_share_start(walk) + walk->tiling->tile_bytes) {
        return fail(STATUS_DEVICE_ERROR, "a tile outgrew its workspace, which is a bug in tcgemm");
    }
    plan_bind(plan, plan->device, workspace->on_device);
    plan_bind(plan, HOST, workspace->on_host);
    return STATUS_OK;
}

static Tile *tile_number(Pipeline *pipeline, int64_t number) {
    return &pipeline->tiles[number % TILES_IN_FLIGHT];
}

// An upload depends on no other step of its plan.
static Status queue_uploads(Link *link, Tile *tile) {
    const Plan *plan = &tile->plan;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step_uploads(step)) TRY(link_upload(link, &step->to, &step->from));
    }
    tile->tickets[UP] = link_ticket(link, UP);
    return STATUS_OK;
}

// A plan has at most one download, as its last step.
static Status launch(Link *link, Tile *tile) {
    const Plan *plan = &tile->plan;
    const Step *last = &plan->steps[plan->step_count - 1];
    TRY(link_await_uploads(link));
    for (const Step *step = plan->steps; step <= last; step++) {
        if (!step_works_on_host(step)) TRY(gpu_launch_step(link->scope, plan, step));
    }
    TRY(last->to.device == HOST ? link_download(link, &last->to, &last->from) : link_mark(link));
    tile->tickets[DOWN] = link_ticket(link, DOWN);
    return STATUS_OK;
}

static Status run_tiles(Pipeline *p, const Workspace *workspace) {
    Link *link = p->link;
    while (!p->walk.has_ended || p->retired < p->planned) {
        const int64_t moves = p->planned + p->launched + p->retired;
        Tile *tile = tile_number(p, p->planned);
        if (p->planned - p->retired < p->walk.tiling->depth && walk_next(&p->walk, &tile->plan)) {
            TRY(bind_tile(&tile->plan, &p->walk, workspace));
            tile->multiply_adds = p->walk.multiply_adds;
            TRY(queue_uploads(link, tile));
            p->planned++;
        }
        tile = tile_number(p, p->launched);
        if (p->launched < p->planned && link_is_done(link, UP, tile->tickets[UP])) {
            TRY(launch(link, tile));
            p->launched++;
        }
        tile = tile_number(p, p->retired);
        if (p->retired < p->launched && link_is_done(link, DOWN, tile->tickets[DOWN])) {
            link->run->multiply_adds = tile->multiply_adds;
            p->retired++;
        }
        TRY(link_advance(link, moves == p->planned + p->launched + p->retired));
    }
    return STATUS_OK;
}

Status pipeline_run(Link *link, const Tiling *tiling, const Workspace *workspace) {
    Pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    pipeline->link = link;
    pipeline->planned = pipeline->launched = pipeline->retired = 0;
    walk_begin(&pipeline->walk, tiling, false);
    const Status status = run_tiles(pipeline, workspace);
    free(pipeline);
    return status;
}
