"""A batch of float16 products with column-major A, summed in float16, in one launch."""

import numpy as np

import tcgemm

BATCH, M, N, K = 16, 128, 96, 200

random = np.random.default_rng(0)
a = random.standard_normal((BATCH, K, M)).astype(np.float16).mT  # read in place, never copied
b = random.standard_normal((BATCH, K, N)).astype(np.float16)

d = tcgemm.gemm(a, b, accumulate="fp16")

# The running sum is rounded to float16 after every 16 products, each time by at most 2**-11 of it.
exact = a.astype(np.float64) @ b.astype(np.float64)
bound = (K // 16 + 2) * 2.0**-11 * (abs(a.astype(np.float64)) @ abs(b.astype(np.float64)))
np.testing.assert_array_less(abs(d - exact), bound)

error = np.linalg.norm(d - exact) / np.linalg.norm(exact)
kernel = tcgemm.explain(a, b, accumulate="fp16").kernel
print(f"{d.dtype} {d.shape} from {kernel}, with a relative error of {error:.1e}")
