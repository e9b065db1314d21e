"""A plain Triton kernel, as a product that is neither ours nor cuBLAS's."""

import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(a, b, d, m, n, k, block_k: tl.constexpr, precision: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    sums = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, block_k):
        steps = start + tl.arange(0, block_k)
        x = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0)
        y = tl.load(b + steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n), 0)
        sums = tl.dot(x, y, sums, input_precision=precision)
    tl.store(d + rows * n + columns, sums, (rows < m) & (columns < n))


def triton_gemm(a, b, precision="ieee"):
    (m, k), n = a.shape, b.shape[1]
    d = torch.empty((m, n), dtype=torch.float32, device=a.device)
    _kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, d, m, n, k, 32, precision)
    return d
