"""The table of products, and their public functions."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy import ndarray

from tcgemm import _core, _torch
from tcgemm._array.libraries import detached, library_of
from tcgemm._array.operands import matmul_loop
from tcgemm._options import options

_Function = TypeVar("_Function", bound=Callable[..., Any])
Arguments = dict[str, Any]  # of a product, all by name

_ABSENT = object()
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")


class Product(NamedTuple):
    function: Callable[..., Any]
    positional: tuple[str, ...]  # the first two are the operands
    addends: tuple[str, ...] = ()  # arrays that broadcast to the result
    reference: str = ""  # if it is tuned, its function in _tune/references.py, slow to import
    # Given a call's imported arguments, and its first operand as it was given, the changes that let
    # a copy of it run on device arrays.
    for_device: Callable[[Arguments, Any], Arguments] = lambda arguments, first: {}
    has_weight: bool = False  # the second operand is N x K, and a call may keep a packed copy of it
    others: tuple[str, ...] = ()  # its remaining arrays

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def operands(self) -> tuple[str, ...]:
        return self.positional[:2]

    def split(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """Into what goes by position and by keyword, as matmul's operands have no keywords."""
        keywords = dict(arguments)
        return [keywords.pop(name) for name in self.operands], keywords


def _gemm_for_device(arguments: Arguments, first: Any) -> Arguments:
    """Only a host array's values can be checked against int8's range, and they have been."""
    if arguments.get("precision") != "int8":
        return {}
    return {name: x.astype(np.int8) for name in "ab" if (x := arguments[name]).dtype != np.int8}


def _matmul_for_device(arguments: Arguments, first: Any) -> Arguments:
    """The operands' types set the result's, so that is settled before they are narrowed."""
    a, b, get = arguments["a"], arguments["b"], arguments.get
    dtype = matmul_loop(a, b, get("out"), get("dtype"))
    is_unnamed = get("dtype") is None and get("out") is None
    if (
        is_unnamed
        and library_of(first).keeps_bfloat16
        and a.dtype.name == b.dtype.name == "bfloat16"
    ):
        dtype = a.dtype
    if dtype.kind in "bu":  # which cannot hold int8, so no precision changes the operands
        return {"dtype": dtype, "precision": None}
    return {"dtype": dtype, **_gemm_for_device(arguments, first)}


def _public(row: Product, function: _Function) -> _Function:
    """It is a Python function so that torch.compile can follow it, with nothing registered."""
    name, positional = row.name, row.positional

    @functools.wraps(function)
    def product(a: Any = _ABSENT, b: Any = _ABSENT, /, *rest: Any, **keywords: Any) -> Any:
        if type(a) is ndarray is type(b) and not rest and not keywords:
            return function(a, b)  # the lines below would show in a tiny product's time
        arguments = (a, b, *rest) if b is not _ABSENT else () if a is _ABSENT else (a,)
        torch: Any = sys.modules.get("torch")
        if torch is not None and hasattr(torch, "compiler"):  # which comes late in its import
            if torch.compiler.is_dynamo_compiling():
                return _torch.dynamo.trace(name, positional, arguments, keywords)
            # Tensors in other places are only read, as any library's arrays are.
            if isinstance(a if arguments else keywords.get(positional[0]), torch.Tensor):
                return _torch.calls.call_product(name, positional, arguments, keywords)
        return function(*arguments, **keywords)

    return cast(_Function, with_options_listed(product))


def with_options_listed(function: _Function) -> _Function:
    listed = inspect.cleandoc(options.__doc__ or "").split("\n\n")[-1]
    own = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = f"{own}\n\n{_ABOUT_OPTIONS}\n\n{listed}"
    return function


_ABOUT_OPTIONS = "An option that is left out comes from tcgemm.options, if that has set it."

_GEMM = Product(_core.gemm, ("a", "b", "c"), ("c",), "check_gemm", _gemm_for_device)
_MATMUL = Product(_core.matmul, ("a", "b", "out"), (), "check_matmul", _matmul_for_device)
_LINEAR = Product(
    _core.linear,
    ("x", "weight", "bias"),
    ("bias", "residual"),
    "check_linear",
    has_weight=True,
    others=("gate", "offsets"),
)
_NEAREST = Product(_core.nearest, ("queries", "points", "k"))
gemm = _public(_GEMM, _core.gemm)
matmul = _public(_MATMUL, _core.matmul)
linear = _public(_LINEAR, _core.linear)
nearest = _public(_NEAREST, _core.nearest)
_PRODUCTS: tuple[tuple[Callable[..., Any], Product], ...] = (
    (gemm, _GEMM),
    (matmul, _MATMUL),
    (linear, _LINEAR),
    (nearest, _NEAREST),
)


def find_call(
    function: str, first: Any, rest: tuple[Any, ...], keywords: Arguments
) -> tuple[Product, tuple[Any, ...], Arguments]:
    """Return the product that a call of `explain` or `tune` means, and what that would be given."""
    row = next((row for public, row in _PRODUCTS if first is public or first is row.function), None)
    if row is None:
        may_mean_product = callable(first) or isinstance(first, str)
        if may_mean_product and not any(hasattr(first, name) for name in _ARRAY_PROTOCOLS):
            names = ", ".join(f"tcgemm.{row.name}" for _, row in _PRODUCTS)
            raise TypeError(
                f"{function}: product is {first!r}, but it must be {names}, tcgemm.einsum or "
                "tcgemm.tensordot"
            )
        row, rest = _GEMM, (first, *rest)
    rest, keywords = tuple(map(detached, rest)), {k: detached(x) for k, x in keywords.items()}
    first = rest[0] if rest else keywords.get(row.positional[0])
    if isinstance(first, getattr(sys.modules.get("torch"), "Tensor", ())) and row is not _NEAREST:
        rest, keywords = _torch.calls.with_settings(row.positional, rest, keywords)
    return row, rest, keywords
