"""Lloyd's k-means. `nearest` assigns the points, so their distances to all centres never exist."""

import numpy as np

import tcgemm

random = np.random.default_rng(0)
truth = 3 * random.standard_normal((64, 32), np.float32)
points = truth[random.integers(0, 64, 50_000)] + random.standard_normal((50_000, 32), np.float32)

on_device, centres = tcgemm.to_device(points), points[:64].copy()
for step in range(10):
    distances, labels = (x.numpy()[:, 0] for x in tcgemm.nearest(on_device, centres))
    counts = np.bincount(labels, minlength=len(centres))[:, None]
    sums = np.stack([np.bincount(labels, column, len(centres)) for column in points.T], axis=1)
    np.divide(sums, counts, out=centres, where=counts > 0)
    print(f"step {step}: mean squared distance {np.square(distances).mean():.3f}")
