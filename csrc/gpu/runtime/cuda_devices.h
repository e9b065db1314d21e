// The members of CUDA's `runtime` that find, describe and select GPUs.
#pragma once

#include "gpu/runtime/runtime.h"

Status cuda_count_devices(int *count);
Status cuda_describe_device(int device, GpuDescription *description);
Status cuda_try_device(int device);
Status cuda_current_device(int *device);
Status cuda_select_device(int device);
Status cuda_device_of_address(const void *address, int *device);
