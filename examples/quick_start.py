"""The first things to know. It runs with or without a GPU."""

import numpy as np

import tcgemm

random = np.random.default_rng(0)
a = random.standard_normal((1024, 512)).astype(np.float16)
b = random.standard_normal((512, 768)).astype(np.float16)
c = random.standard_normal((1024, 768)).astype(np.float32)

# NumPy in, NumPy out. float16 is summed in float32, and that is the result's type.
d = tcgemm.gemm(a, b, c, alpha=2, beta=0.5)
expected = 2 * (a.astype(np.float64) @ b.astype(np.float64)) + 0.5 * c
np.testing.assert_allclose(d, expected, atol=1e-3)
print(f"gemm gave {d.dtype} {d.shape}, off by at most {abs(d - expected).max():.1e}")

# matmul keeps NumPy's result type.
print(f"matmul gave {tcgemm.matmul(a, b).dtype}")

# An operand that is used again need only be uploaded once.
weight = tcgemm.to_device(b)
hidden = tcgemm.to_device(a) @ weight
print(f"on device {hidden.device}: {(hidden @ weight.T).numpy().shape}")

print(tcgemm.explain(a, weight))
