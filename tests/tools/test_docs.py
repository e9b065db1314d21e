"""Runs the manual's Python blocks, follows its links, and compares its names with the source.

A page's blocks run in order, as one script. An HTML comment on the line before a block marks it:

    <!-- needs a GPU -->, <!-- needs a Hopper GPU -->    It skips without one.
    <!-- printed -->                                     This text is in the script's output.

A block that imports an optional library skips without it. So does one that uses a name from a
block that skips.
"""

import ast
import functools
import importlib.util
import inspect
import pkgutil
import re
import symtable
import textwrap
from typing import NamedTuple

import numpy as np
import pytest
from support import ROOT
from support.processes import run_python

import tcgemm

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
INDEX = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")

# contributing.md names other tools and their settings too.
INTERNALS = [p for p in PAGES if p.parent.name == "internals" and p.stem != "contributing"]

SOURCE_FOLDERS = (".ci", "benchmarks", "buildsys", "csrc", "examples", "scripts", "tcgemm", "tests")
SOURCE_SUFFIXES = (".c", ".h", ".cu", ".cuh", ".py", ".pyi", ".csv", ".ipynb", ".sh")
NOT_IN_THE_SOURCE = {"Python.h", "dist/", "tcgemm/tuning.json"}

LIBRARIES = {"torch", "triton", "cupy", "dask", "distributed"}
HARDWARE = {"needs a GPU": "gpu", "needs a Hopper GPU": "hopper"}
FENCE = re.compile(
    r"^(?: *<!-- (?P<mark>.*) -->\n+)? *```(?P<language>\w*)\n(?P<body>(?s:.*?))^ *```$",
    re.MULTILINE,
)


class Block(NamedTuple):
    line: int  # from 0
    text: str
    is_output: bool
    needs: frozenset[str]  # libraries, and pytest's marks


def imported_libraries(tree):
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [node.module, *(alias.name for alias in node.names)]
    return LIBRARIES & {part for module in modules for part in module.split(".")}


def blocks(page):
    source = page.read_text(encoding="utf-8")
    needs, needs_of_name = frozenset(), {}
    for fence in FENCE.finditer(source):
        line, text = source.count("\n", 0, fence.start("body")), textwrap.dedent(fence["body"])
        if fence["mark"] == "printed":
            yield Block(line, text, True, needs)
        elif fence["language"] == "python":
            tree = ast.parse("\n" * line + text, page)
            symbols = symtable.symtable(text, page.name, "exec").get_symbols()
            bound = {symbol.get_name() for symbol in symbols if symbol.is_local()}
            used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            needs = frozenset([HARDWARE[fence["mark"]]] if fence["mark"] else []).union(
                imported_libraries(tree), *(needs_of_name.get(name, ()) for name in used - bound)
            )
            needs_of_name = dict.fromkeys(bound, needs) | needs_of_name
            yield Block(line, text, False, needs)


def runs():
    """One for each set of needs on a page, so that whatever cannot run here shows as a skip."""
    for page in PAGES:
        for needs in sorted({block.needs for block in blocks(page)}, key=sorted):
            marks = [getattr(pytest.mark, name) for name in needs - LIBRARIES]
            yield pytest.param(page, needs, marks=marks, id="-".join([page.stem, *sorted(needs)]))


@pytest.mark.parametrize(("page", "needs"), list(runs()))
def test_the_blocks_run(page, needs, tmp_path, monkeypatch):
    if missing := [name for name in needs & LIBRARIES if not importlib.util.find_spec(name)]:
        pytest.skip(f"needs {', '.join(sorted(missing))}")
    chosen = [block for block in blocks(page) if block.needs <= needs]
    script = ""
    for block in chosen:
        if not block.is_output:  # A traceback's line numbers are then the page's.
            script += "\n" * (block.line - script.count("\n")) + block.text
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    output = run_python("page.py", XDG_CACHE_HOME=str(tmp_path)).stdout
    for block in chosen:
        assert not block.is_output or block.text in output


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme, *manual = PAGES
    assert {page.resolve() for page in manual} <= {target for target, _ in links(readme)}


@functools.cache
def sources():
    """The text of each file, by its path from the root."""
    paths = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    paths += [ROOT / name for name in ("Makefile", "pyproject.toml", "setup.py")]
    return {
        f"/{path.relative_to(ROOT)}": path.read_text(encoding="utf-8")
        for path in paths
        if path.is_file() and path.suffix in ("", ".toml", *SOURCE_SUFFIXES)
    }


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def source_paths(page):
    """Those in its code spans and its commands."""
    fences = FENCE.finditer(page.read_text(encoding="utf-8"))
    commands = [fence["body"] for fence in fences if fence["language"] == "sh"]
    for word in re.findall(r"[\w./-]+", " ".join(code_spans(page) + commands)):
        folder, slash, _ = word.partition("/")
        is_path = word.endswith(("/", *SOURCE_SUFFIXES)) or (slash and folder in SOURCE_FOLDERS)
        if is_path and folder and word not in NOT_IN_THE_SOURCE:
            yield word


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_source_paths_exist(page):
    """A page may leave out a path's first folders."""
    known = "".join(f"{path}/\n" for path in sources())
    assert not [path for path in source_paths(page) if f"/{path.rstrip('/')}/" not in known]


@pytest.mark.parametrize("page", INTERNALS, ids=lambda page: page.stem)
def test_the_internals_use_the_sources_names(page):
    known = set(re.findall(r"\w+", " ".join(sources().values())))
    assert not [name for name in code_spans(page) if name.isidentifier() and name not in known]


def test_the_pages_that_the_source_names_exist():
    named = {page for text in sources().values() for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert not [page for page in named if not (ROOT / page).exists()]


INDEXED = dict(re.findall(r"^\| \[`([\w.]+)(?:\((.*?)\))?(?: -> [^`]+)?`\]", INDEX, re.MULTILINE))


def test_the_index_has_every_public_name():
    public = {*tcgemm.__all__, *(f"testing.{name}" for name in tcgemm.testing.__all__)}
    assert public <= {*INDEXED, *(name.partition(".")[0] for name in INDEXED)}
    assert {name for name in INDEXED if "." not in name} <= public


OPTIONS = re.search(r"`\*\*options` stands for `(.*?)`", INDEX, re.DOTALL)[1].replace("\n", " ")


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", [name for name in INDEXED if INDEXED[name]])
def test_the_index_has_the_true_signature(name):
    if (module := name.partition(".")[0]) in LIBRARIES:
        pytest.importorskip(module)
    signature = INDEXED[name]
    if name in ("gemm", "matmul", "linear", "nearest"):
        signature = signature.replace("**options", OPTIONS)
    documented = eval(f"lambda {signature}: None", {"np": np, "gemm": tcgemm.gemm})
    assert parameters(documented) == parameters(pkgutil.resolve_name(f"tcgemm.{name}"))


def test_the_index_has_every_command():
    commands = re.search(r"\{(.*?)\}", run_python("-m", "tcgemm", "--help").stdout)[1].split(",")
    assert set(re.findall(r"`python -m tcgemm (\w+)", INDEX)) == set(commands)
