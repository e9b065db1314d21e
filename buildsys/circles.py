"""Checks that dependencies point one way: no circle between units, and no include of a higher
layer. In csrc/, a unit is the files that share a folder and a stem. In tcgemm/, it is a module."""

import ast
import graphlib
import importlib.util
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Graph = dict[str, set[str]]  # what each unit depends on

# From the bottom up. Folders on one level may not include each other.
LAYERS = ["base", "host", "problem", "select", "plan", "cpu gpu", "exec", "python"]
_LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders.split()}

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)


def _includes(root: Path) -> Iterator[tuple[Path, Path]]:
    """Each file with each of ours that it includes, both relative to `root`."""
    for path in sorted(root.rglob("*")):
        if path.suffix not in (".c", ".h", ".cu", ".cuh"):
            continue
        for name in _INCLUDE.findall(path.read_text(encoding="utf-8")):
            if found := next(filter(Path.is_file, (path.parent / name, root / name)), None):
                yield path.relative_to(root), Path(os.path.relpath(found, root))


def _layer_faults(root: Path) -> Iterator[str]:
    for path, included in _includes(root):
        ours, theirs = path.parts[0], included.parts[0]
        if ours not in _LEVELS or theirs not in _LEVELS:
            yield f"{path} includes {included}, but one is in no layer: see LAYERS in {__file__}"
        elif ours != theirs and _LEVELS[theirs] >= _LEVELS[ours]:
            yield f"{path} includes {included}, but {theirs}/ is not below {ours}/"


def _include_graph(root: Path) -> Graph:
    graph: Graph = defaultdict(set)
    for path, included in _includes(root):
        graph[str(path.with_suffix(""))].add(str(included.with_suffix("")))
    return graph


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """In full, as `a.b.c` for `from a.b import c`, whether or not c is a module."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING":
        children = [*node.orelse]
    for child in children:
        yield from _imported_names(child, package)


def _lineage(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for the last."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _import_graph(root: Path) -> Graph:
    def dotted(path: Path) -> str:
        return ".".join(path.relative_to(root.parent).parts).removesuffix(".__init__")

    # A stub stands for an extension module, and what it imports is for the type checker alone.
    stubs = {dotted(path.with_suffix("")) for path in root.rglob("*.pyi")}
    sources = {dotted(path.with_suffix("")): path for path in root.rglob("*.py")}
    graph: Graph = defaultdict(set)
    for module, path in sources.items():
        for name in _imported_names(ast.parse(path.read_bytes()), dotted(path.parent)):
            run = [each for each in _lineage(name) if each in sources or each in stubs]
            # An import also runs the packages on the way, but for those that are already running.
            graph[module].update(run[-1:], set(run) - set(_lineage(module)))
    return graph


def _circles(graph: Graph) -> Iterator[str]:
    """graphlib finds one at a time, so each is cut to look for the next."""
    left = {unit: sorted(graph[unit] - {unit}) for unit in sorted(graph)}
    while True:
        try:
            graphlib.TopologicalSorter(left).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        yield f"a circle: {' -> '.join(circle)}"
        left[circle[0]].remove(circle[1])


def main() -> int:
    native, package = Path("csrc"), Path("tcgemm")
    faults = [
        *_layer_faults(native),
        *_circles(_include_graph(native)),
        *_circles(_import_graph(package)),
    ]
    print(*faults or ["Includes and imports point one way."], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
