// Copies across the host link. The views have one shape. The one on the device is dense but for
// padding, which an upload may overwrite.
#pragma once

#include "core/run.h"
#include "gpu/device.h"

// Returns once `from` has been read; the data arrives in the order of the scope's stream.
Status gpu_upload(const GpuScope *scope, const View *to, const View *from, Run *run);

// Returns once `to` has been written.
Status gpu_download(const GpuScope *scope, const View *to, const View *from, const Run *run);
