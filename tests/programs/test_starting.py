"""The two ways to accelerate a program with no edit: the command, and IPython's extension."""

import importlib.util
import textwrap

import pytest
from support.processes import run_python, run_script

PROGRAM = """
    import pickle, sys, numpy as np

    class Own: ...

    a = np.ones((200, 200), np.int32)
    print(__name__, sys.argv[1:], (a @ a)[0, 0], type(pickle.loads(pickle.dumps(Own()))).__name__)
"""
PRINTED = "__main__ ['--quiet', '-m', 'x'] 200 Own\n"


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(textwrap.dedent(PROGRAM))
    return path


def test_a_script_keeps_its_arguments_and_output(script):
    process = run_python("-m", "tcgemm", "run", "--backend", "cpu", script, "--quiet", "-m", "x")
    assert process.stdout == PRINTED
    assert "int32  1      200 x 200 x 200  cpu    1" in process.stderr


def test_a_module(script, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(script.parent), prepend=":")
    process = run_python("-m", "tcgemm", "run", "--quiet", "-m", "program", "--quiet", "-m", "x")
    assert (process.stdout, process.stderr) == (PRINTED, "")


def outcome_of(*arguments):
    """With no -P, as users run it."""
    return run_script(f"""
        import subprocess
        done = subprocess.run([sys.executable, *{list(map(str, arguments))}], capture_output=True)
        print(done.returncode, done.stdout.decode(), done.stderr.decode())
    """).stdout


def test_a_script_imports_its_neighbours_and_keeps_its_status(script):
    (main := script.with_name("main.py")).write_text("import program; raise SystemExit(7)")
    assert outcome_of("-m", "tcgemm", "run", main).startswith("7 program [] 200")


LINGERING = """
    import atexit, os, pickle, statistics, sys

    class Own: ...

    unclosed = open(sys.argv[1], "w")
    unclosed.write("kept")
    os.chdir("/")
    print(__file__, __package__, type(__builtins__), sys.path[0], statistics.OURS)
    atexit.register(lambda: print(len(pickle.dumps(Own()))))
"""


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"], ["folder"]], ids=" ".join)
def test_a_program_lives_and_ends_as_under_python(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    for folder, name in (tmp_path, "program.py"), (tmp_path / "folder", "__main__.py"):
        (folder / name).write_text(textwrap.dedent(LINGERING))
        (folder / "statistics.py").write_text("OURS = True")
    expected = outcome_of(*program, "plain.txt")
    assert expected.startswith("0 ")
    assert outcome_of("-m", "tcgemm", "run", "--quiet", *program, "ours.txt") == expected
    assert (tmp_path / "ours.txt").read_text() == (tmp_path / "plain.txt").read_text() == "kept"


def test_a_scripts_error_is_its_own(script):
    script.write_text("raise ValueError('its own')")
    outcome = outcome_of("-m", "tcgemm", "run", script)
    assert outcome.startswith("1  Traceback")
    assert "ValueError: its own" in outcome


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a script"),
        (["absent.py"], "there is no script 'absent.py'"),
        (["-m", "absent"], "No module named absent"),
        (["--backend", "cuda", "-m", "this"], "backend is 'cuda'"),
    ],
)
def test_mistakes_get_one_line(arguments, message):
    outcome = outcome_of("-m", "tcgemm", "run", "--quiet", *arguments).strip()
    assert outcome.startswith("1 ")
    assert message in outcome
    assert "\n" not in outcome


@pytest.mark.skipif(not importlib.util.find_spec("IPython"), reason="needs IPython")
def test_the_ipython_extension(tmp_path):
    run_script(
        """
        from IPython.core.interactiveshell import InteractiveShell

        shell, a = InteractiveShell.instance(), np.ones((2, 2))
        for magic in "load_ext", "reload_ext":
            shell.run_line_magic(magic, "tcgemm")
            a @ a
            assert [kind.calls for kind in shell.run_line_magic("tcgemm", "").products] == [1]
        shell.run_line_magic("unload_ext", "tcgemm")
        a @ a
        assert tcgemm._core.take_tally() == ([], None)
        """,
        IPYTHONDIR=str(tmp_path),
    )
