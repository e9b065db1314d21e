"""python -m benchmarks: prints each figure beside its target, as Markdown."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import tcgemm
from benchmarks import (
    checker,
    device,
    einsum,
    epilogue,
    experts,
    hopper,
    host,
    layers,
    nearest,
    quantized,
    residues,
    survey,
    training,
    wide,
)
from benchmarks.tables import Table, print_as_markdown, verdict

SIZE = 4096


def portable_kernels() -> Table:
    """The wmma and simt back ends at 4096³, on the device."""
    yield "Kernel", "Types", "A, B", "TFLOP/s", "Peer", "Peer's TFLOP/s", "Ratio", "Target"
    for backend, dtype, out_dtype, layout, target in [
        ("wmma", "float16", "float32", "CF", 0.45),
        *(("wmma", "float16", "float32", layout, 0.40) for layout in ("CC", "FC", "FF")),
        ("wmma", "int8", "int32", "CF", 0.36),
        *(("simt", "float32", "float32", layout, 0.75) for layout in ("CF", "CC")),
    ]:
        case = device.Case(SIZE, SIZE, SIZE, dtype, out_dtype, layout)
        outcome = device.measure(case, backend=backend)
        yield (
            f"`{outcome.kernel}`",
            f"{dtype} to {out_dtype}",
            ", ".join(layout),
            f"{case.operations / outcome.seconds / 1e12:.0f}",
            str(outcome.peer),
            f"{case.operations / outcome.peer_seconds / 1e12:.0f}",
            f"{outcome.ratio:.2f}",
            verdict(outcome.ratio, target),
        )


TABLES: dict[str, Callable[[], Table]] = {
    "shapes": hopper.shapes,
    "classes": hopper.classes,
    "others": hopper.others,
    "unseen": hopper.unseen,
    "survey": survey.survey,
    "fresh": survey.fresh,
    "memory": survey.memory_bound,
    "symmetric": survey.symmetric,
    "portable": portable_kernels,
    "epilogue": epilogue.epilogues,
    "layers": layers.layers,
    "weight-only": quantized.weight_only,
    "quantized": quantized.others,
    "experts": experts.gates_and_experts,  # after weight-only, as it holds the clock down
    "training": training.training,
    "einsum": einsum.contractions,
    "nearest": nearest.on_gpu,
    "checker": checker.checker,
    "wide": wide.speeds,
    "errors": wide.errors,
    "residues": residues.speeds,
    "residues-failing": residues.failing,
    "residues-errors": residues.errors,
    "numpy": host.sizes,
    "numpy-wide": host.wide_types,
    "numpy-others": host.others,
}
PLOTS = {"shapes": hopper.plot, "survey": survey.plot}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(TABLES)} (default: all)")
    parser.add_argument(
        "--plots", type=Path, metavar="FOLDER", help=f"for those of {' and '.join(PLOTS)}"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in TABLES]:
        parser.error(f"there is no table {unknown[0]!r}; choose from {', '.join(TABLES)}")
    cache = tempfile.TemporaryDirectory()  # an empty one, so that nothing is tuned
    os.environ["XDG_CACHE_HOME"] = cache.name
    print(f"{tcgemm.info()}\nPyTorch {torch.__version__}")
    for name in arguments.names or TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        print_as_markdown(TABLES[name]())
        if arguments.plots and name in PLOTS:
            PLOTS[name](arguments.plots / f"{name}.svg")
    cache.cleanup()


if __name__ == "__main__":
    main()
