#include "python/arrays/streams.h"

#include "python/arrays/exchange.h"

// The legacy stream has two names.
static void *plain_handle(void *stream) { return (uintptr_t)stream == 1 ? NULL : stream; }

static Status add_peer(Options *options, void *stream) {
    for (int i = 0; i < options->peer_count; i++) {
        if (options->peers[i] == stream) return STATUS_OK;
    }
    if (options->peer_count == MAX_PEER_STREAMS)
        return fail(STATUS_VALUE_ERROR, "the arrays are in use in over %d streams",
                    MAX_PEER_STREAMS);
    options->peers[options->peer_count++] = stream;
    return STATUS_OK;
}

Status streams_add_peers(Options *options, const Buffer *buffer, int device, PyObject *lender) {
    if (!lender && !buffer_is_exported(buffer)) return STATUS_OK;
    if (!buffer_is_exported(buffer) && exchange_is_trusted(lender)) {
        void *stream = NULL;
        TRY(exchange_current_stream(device, &stream));
        return add_peer(options, plain_handle(stream));
    }
    PyObject *streams =
        PyObject_CallFunction(hooks.current_streams, "OiO", lender ? lender : Py_None, device,
                              buffer_is_exported(buffer) ? Py_True : Py_False);
    Status status = raised_unless(streams);
    for (Py_ssize_t i = 0; status == STATUS_OK && i < PyList_Size(streams); i++) {
        void *stream = PyLong_AsVoidPtr(PyList_GetItem(streams, i));
        status = PyErr_Occurred() ? STATUS_RAISED : add_peer(options, plain_handle(stream));
    }
    Py_XDECREF(streams);
    return status;
}

void streams_settle(Options *options) {
    // A library that has left its default stream may be capturing a graph in the other.
    for (int i = 0; i < options->peer_count && !options->names_stream && !options->stream; i++)
        options->stream = options->peers[i];
    for (int i = 0; i < options->peer_count; i++) {
        if (options->peers[i] == plain_handle(options->stream))
            options->peers[i] = options->peers[--options->peer_count];
    }
}
