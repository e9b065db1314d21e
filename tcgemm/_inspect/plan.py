"""What a product would do, without doing it."""

import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tcgemm import _core
from tcgemm._einsum.public import is_contraction
from tcgemm._inspect.display import Rows, Table, byte_size
from tcgemm._products import find_call, gemm, matmul


@dataclass(frozen=True, repr=False)
class Plan(Table):
    class Copy(NamedTuple):
        # "upload", "download", "pack", "copy", "quantize", "dequantize" or "split"; for
        # residues, "measure" or "reduce"; and for nearest, "sketch"
        action: str
        array: str  # the argument's name, or "scale" or "zero" for a Quantized's
        from_type: str
        to_type: str
        nbytes: int

        def __str__(self) -> str:
            is_converted = self.from_type != self.to_type
            change = f", {self.from_type} to {self.to_type}" if is_converted else ""
            return f"{self.action} {self.array} ({byte_size(self.nbytes)}{change})"

    backend: str
    kernel: str
    reason: str
    batch: int
    m: int
    n: int
    k: int
    tiles: int  # chunks that are multiplied one after the other
    splits: int  # split-K slices
    cluster: tuple[int, int, int]  # blocks that work together, along the kernel's M, N and K
    fused: bool  # whether the kernel itself applies alpha, beta and c
    copies: tuple[Copy, ...]
    workspace: int  # bytes
    others: "tuple[Plan, ...]" = ()  # of an einsum, whose largest product this is
    fallback: str | None = None  # the kernel for the tiles where residues are not proven accurate
    gated: bool = False
    experts: int | None = None  # among which the M rows are shared

    def _rows(self) -> Rows:
        split = f", K in {self.splits} slices" if self.splits > 1 else ""
        if (blocks := max(self.cluster)) > 1:
            split += f", clusters of {blocks} along {'MNK'[self.cluster.index(blocks)]}"
        chunks = f", in {self.tiles} chunks" if self.tiles > 1 else ""
        count = f"batch {self.batch}" if self.experts is None else f"{self.experts} experts"
        gate = ", with a gate" if self.gated else ""
        return [
            ("product", f"{count}, M {self.m}, N {self.n}, K {self.k}{gate}{chunks}"),
            ("backend", f"{self.backend}: {self.reason}"),
            ("kernel", f"{self.kernel}{split}{'' if self.fused else ', then a finishing pass'}"),
            *([("fallback", self.fallback)] if self.fallback else []),
            ("copies", ", ".join(map(str, self.copies)) or "none"),
            ("workspace", byte_size(self.workspace)),
            *(("also", f"{each._rows()[0][1]}, on {each.kernel}") for each in self.others),
        ]


def _plan(fields: dict[str, Any]) -> Plan:
    return Plan(**{**fields, "copies": tuple(map(Plan.Copy._make, fields["copies"]))})


def explain(product: Any = gemm, *arguments: Any, **keywords: Any) -> Plan:
    """Return the plan that `product(*arguments, **keywords)` would follow. Nothing runs.

    `product` is `gemm`, `matmul`, `linear`, `nearest`, `einsum` or `tensordot`. Left out, as in
    `explain(a, b)`, it is `gemm`. Of several matrix products it gives the largest, and `others`.
    """
    if is_contraction(product):
        return _explain_contraction(product, arguments, keywords)
    row, arguments, keywords = find_call("explain", product, arguments, keywords)
    return _plan(_core.explain(row.name, *arguments, **keywords))


def _explain_contraction(product: Any, arguments: Any, keywords: dict[str, Any]) -> Plan:
    from tcgemm._einsum.rehearse import matmuls_of  # slow to import

    plans = []
    for step in matmuls_of("explain", product, arguments, keywords, computes=False):
        plan = explain(matmul, *step.operands, **step.keywords)
        plans.append(replace(plan, copies=(*map(Plan.Copy._make, step.copies), *plan.copies)))
    largest = max(plans, key=lambda plan: plan.batch * plan.m * plan.n * plan.k)
    return replace(largest, others=tuple(plan for plan in plans if plan is not largest))


def log_plan(function: str, fields: dict[str, Any]) -> None:
    details = "; ".join(f"{name} {value}" for name, value in _plan(fields)._rows())
    print(f"tcgemm.{function}: {details}", file=sys.stderr, flush=True)
