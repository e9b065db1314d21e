"""python -m tcgemm bench: tcgemm beside NumPy, PyTorch and CuPy."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import tcgemm
from tcgemm._bench import report
from tcgemm._bench.contenders import PEERS, find_contenders
from tcgemm._bench.measure import Case, measure
from tcgemm._cli.arguments import parse_shape

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_TYPES = (*_FLOATS, "int8", "int32", "int64", "complex64", "complex128")
_METHODS = {
    "device": "Operands and results stay on the GPU. The host's time to launch is included.",
    "host": "From NumPy operands to a NumPy result. Any transfers are included.",
}


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text!r} is not positive")
        return kind(text)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "shapes",
        nargs="*",
        type=parse_shape,
        metavar="MxNxK",
        help="an MxK matrix times a KxN one (default: 1024 cubed, and 4096 too with a GPU)",
    )
    add(
        "--dtype",
        nargs="+",
        action="extend",
        choices=_TYPES,
        metavar="TYPE",
        help="any of %(choices)s (default: float16)",
    )
    add(
        "--from",
        dest="source",
        choices=list(_METHODS),
        help="where the arrays live (default: the device if there is a GPU)",
    )
    add("--layout", choices=["CC", "CF", "FC", "FF"], default="CC", help="the orders of a and b")
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS), help="(default: all)")
    add("--rounds", type=_positive(int), default=5, help="samples for each median (default: 5)")
    add(
        "--limit",
        type=_positive(float),
        default=2.0,
        metavar="SECONDS",
        help="leave out a peer on the CPU if a call would take longer (default: 2)",
    )
    add("--json", type=Path, metavar="FILE", help="also write the figures as JSON")
    add("--plot", type=Path, metavar="FILE", help="also draw them, as .svg, .png or .pdf")


def run(arguments: argparse.Namespace) -> int:
    """Return 1 if tcgemm failed on a product. A request that cannot be met is a ValueError."""
    info = tcgemm.info()
    has_gpu = not info.gpu_problem
    source = arguments.source or ("device" if has_gpu else "host")
    if source == "device" and not has_gpu:
        raise ValueError(f"--from device needs a GPU: {info.gpu_problem}")
    if arguments.plot:
        report.check_plot_format(arguments.plot)
    for path in filter(None, (arguments.json, arguments.plot)):
        report.check_destination(path)

    contenders, absent = find_contenders(arguments.peers, has_gpu)
    versions = {contender.name: contender.version for contender in contenders}
    print(", ".join(map(" ".join, versions.items())))
    for module, reason in absent.items():
        print(f"Without {module}: {reason}")
    print(_METHODS[source], flush=True)

    shapes = arguments.shapes or [(1024,) * 3, *([(4096,) * 3] if has_gpu else [])]
    results: report.Results = {}
    for dtype in arguments.dtype or ["float16"]:
        for m, n, k in shapes:
            case = Case(m, n, k, dtype, arguments.layout, source)
            results[case] = measure(case, contenders, arguments.rounds, arguments.limit)
            print(f"\n{report.as_table(case, results[case])}", flush=True)

    if arguments.json:
        machine = {**asdict(info), "gpus": [gpu._asdict() for gpu in info.gpus]}
        setting = {"machine": machine, "versions": versions, "absent": absent}
        report.write_json(arguments.json, results, {**setting, "method": _METHODS[source]})
    if arguments.plot:
        title = f"From the {source}, with {info.gpus[0].name if has_gpu else 'no GPU'}"
        report.write_plot(arguments.plot, results, title)
    return int(any(ours.seconds is None for ours, *_ in results.values()))
