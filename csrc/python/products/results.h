// A call's new arrays. They are of its first operand's kind, and come from that library's allocator
// if it has one to offer.
#pragma once

#include "python/products/call.h"

// A member of an Embedder.
Status call_allocate_result(Context *context, Role output, View *result, int64_t bytes,
                            bool comes_from_gpu);

// A library that caches most of the GPU leaves tcgemm's pool little, so a result's allocator is
// asked for the workspace too. It may decline, and then `*owner` is NULL. Otherwise that can go as
// soon as the work is queued.
Status call_borrow_workspace(const Call *call, Submission *submission, PyObject **owner);

// What the call returns, once it has run.
Status call_deliver(const Call *call, PyObject **returned);
