#include "gpu/runtime/peers.h"

static Status order(const Stream *first, const Stream *then) {
    void *event = NULL;
    TRY(runtime.create_event(&event));
    Status status = runtime.record_event(event, first->handle);
    if (status == STATUS_OK) status = runtime.stream_wait(then->handle, event);
    runtime.destroy_event(event);
    return status;
}

// A graph cannot wait for work outside it, and the legacy stream cannot join one.
static bool can_order(const Stream *own, const Stream *peer) {
    if (own->capturing) return peer->capturing;
    return peer->capturing ? own->handle != NULL : own->id != peer->id;
}

Status peers_come_before(GpuScope *scope, const Options *options) {
    for (int i = 0; i < options->peer_count; i++) {
        Stream peer;
        TRY(runtime.inspect_stream(options->peers[i], &peer));
        if (!can_order(&scope->stream, &peer)) continue;
        TRY(order(&peer, &scope->stream));
        if (peer.capturing) TRY(runtime.inspect_stream(scope->stream.handle, &scope->stream));
    }
    return STATUS_OK;
}

Status peers_come_after(const GpuScope *scope, const Options *options) {
    Status status = STATUS_OK;
    for (int i = 0; i < options->peer_count && !options->names_stream && status == STATUS_OK; i++) {
        Stream peer;
        status = runtime.inspect_stream(options->peers[i], &peer);
        if (status == STATUS_OK && can_order(&scope->stream, &peer))
            status = order(&scope->stream, &peer);
    }
    if (status != STATUS_OK) gpu_drain(scope->stream.handle);
    return status;
}
