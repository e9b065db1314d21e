"""How long `tcgemm.testing` takes."""

import functools

import torch

from benchmarks import device
from benchmarks.tables import Table
from tcgemm._timing import take_turns
from tcgemm.testing import assert_gemm_close

SIZE, MOST_SECONDS = 4096, 0.05


def checker() -> Table:
    """`assert_gemm_close` of a right product of tensors on the GPU, at 4096³."""
    yield "Type", "Milliseconds", "Target"
    settings = torch.backends.cuda.matmul
    settings.allow_fp16_reduced_precision_reduction = False
    settings.allow_bf16_reduced_precision_reduction = False
    for name in "float16", "bfloat16", "float32", "tf32", "float64", "int8":
        settings.allow_tf32 = name == "tf32"
        dtype = torch.float32 if name == "tf32" else getattr(torch, name)
        a, b = (torch.randn((2, SIZE, SIZE), device="cuda") * (30 if name == "int8" else 1)).to(
            dtype
        )
        actual = torch._int_mm(a, b.T) if name == "int8" else a @ b.T
        check = functools.partial(assert_gemm_close, actual, a, b.T)
        check = functools.partial(check, precision="tf32") if name == "tf32" else check
        seconds = take_turns({name: device.wall_timer(check, 1)}, 5)[name]
        target = f"{MOST_SECONDS * 1e3:.0f}{'' if seconds < MOST_SECONDS else ', **missed**'}"
        yield name, f"{seconds * 1e3:.0f}", target
