"""int8 with A row-major and B column-major, the layout that tensor cores read directly."""

import numpy as np

import tcgemm

M, N, K = 256, 512, 128
ALPHA, BETA = 2, -3

random = np.random.default_rng(0)
a = random.integers(-128, 128, (M, K), dtype=np.int8)
b = np.asfortranarray(random.integers(-128, 128, (K, N), dtype=np.int8))
c = random.integers(-1000, 1000, (M, N), dtype=np.int32)

d = tcgemm.gemm(a, b, c, alpha=ALPHA, beta=BETA)

np.testing.assert_array_equal(d, ALPHA * (a.astype(np.int64) @ b) + BETA * c)
print(f"all {d.size} {d.dtype} results are exact, from {tcgemm.explain(a, b, c).kernel}")
