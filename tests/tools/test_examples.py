"""Runs everything in examples/, and holds the real work to its targets."""

import importlib.util
import json
import re
import runpy

import numpy as np
import pytest
from support import ROOT
from support.hub import SMOLLM, SMOLLM_FILES, is_cached, require_the_hub
from support.processes import run_python, run_script

import tcgemm

EXAMPLES = ROOT / "examples"
WITH_THEIR_OWN_TESTS = {
    "minilm.py",
    "digits_mlp.py",
    "transformer.py",
    "decode.py",
    "k_means.py",
    "experts.py",
}

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_FILES = ["model.safetensors", "tokenizer.json"]
MODEL_PACKAGES = ["huggingface_hub", "safetensors", "tokenizers", "scipy"]


def require(*packages):
    """Unlike importorskip, this imports nothing, so a package that is there but broken fails."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        pytest.skip(f"needs {', '.join(missing)}")


def run_example(name, **environment):
    return run_python("-W", "error", EXAMPLES / name, **environment).stdout


def numbers(pattern, text):
    match = re.search(pattern, text, re.MULTILINE)
    assert match, text
    return [float(group) for group in match.groups()]


@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("*.py")} - WITH_THEIR_OWN_TESTS)
)
def test_example(name):
    assert run_example(name)


@pytest.mark.parametrize("example", ["transformer.py", "experts.py"])
def test_a_model_learns_alike_both_ways(example):
    require("torch")
    output = run_example(example)
    measured = r" +(\S+) s, loss (\S+) to (\S+)$"
    (seconds, *theirs), (our_seconds, *ours) = (
        numbers(f"^{name}{measured}", output) for name in ("PyTorch", "tcgemm")
    )
    assert ours == pytest.approx(theirs, rel=0.02)
    assert ours[1] < 0.8 * ours[0]
    assert min(seconds, our_seconds) > 0


def test_the_language_model_answers_with_smaller_weights():
    require("torch", "transformers")
    if is_cached(SMOLLM, SMOLLM_FILES):
        output = run_example("decode.py", HF_HUB_OFFLINE="1")
    else:
        require_the_hub(SMOLLM)
        output = run_example("decode.py")

    floats, int8, int4 = (
        numbers(rf"^{name} +\d+\.\d tokens/s, (\d+) MB of weights\n.*France", output)[0]
        for name in ("PyTorch", "int8", "int4")
    )
    assert re.search(r"^int8 .*\n.*Paris", output, re.MULTILINE)
    assert int8 < 0.7 * floats
    assert int4 < 0.85 * int8


def test_minilm_agrees_with_numpy_in_float16_and_int8():
    require(*MODEL_PACKAGES)
    if is_cached(MODEL, MODEL_FILES):
        output = run_example("minilm.py", HF_HUB_OFFLINE="1")
    else:
        require_the_hub(MODEL)
        output = run_example("minilm.py")

    assert numbers(r"^(\d+) sentences", output) == [100]
    (numpy_seconds,) = numbers(r"^NumPy +float32 +(\S+) s", output)
    measured = r" +(\S+) s, .* least (\S+), mean (\S+)$"
    float16_seconds, float16_least, _ = numbers("^tcgemm float16" + measured, output)
    int8_seconds, _, int8_mean = numbers("^tcgemm int8" + measured, output)
    assert float16_least >= 0.9999
    assert int8_mean >= 0.99
    assert re.search(r"^Which animal .*\n +0\.\d+ An octopus", output, re.MULTILINE)
    assert min(numpy_seconds, float16_seconds, int8_seconds) > 0


def test_minilm_in_numpy_agrees_with_the_reference_implementation():
    require(*MODEL_PACKAGES, "sentence_transformers")
    require_the_hub(MODEL)
    from sentence_transformers import SentenceTransformer

    minilm = runpy.run_path(str(EXAMPLES / "minilm.py"))
    sentences = minilm["load_sentences"]()
    encoder = minilm["Encoder"](minilm["load_parameters"](), minilm["numpy_linear"], np.matmul)
    actual = encoder.embed(minilm["tokenize"](sentences))
    expected = SentenceTransformer(MODEL, device="cpu").encode(sentences)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, strict=True)


def test_k_means_never_raises_its_loss():
    losses = [float(line.split()[-1]) for line in run_example("k_means.py").splitlines()]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 2


def test_the_mlp_learns_the_digits():
    require("sklearn")
    correct, held_out = numbers(r"^(\d+) of (\d+) held-out", run_example("digits_mlp.py"))
    assert correct / held_out >= 0.96


def code_cells(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize("notebook", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_is_stored_without_outputs(notebook):
    for cell in code_cells(notebook):
        assert (cell["outputs"], cell["execution_count"]) == ([], None)


with_and_without_gpu = pytest.mark.parametrize(
    "gpu", ["hidden", pytest.param("visible", marks=pytest.mark.gpu)]
)


def executed_cells(name, gpu, tmp_path):
    require("nbclient", "ipykernel")
    first_cell = (
        "import warnings, tcgemm; warnings.simplefilter('error')\n"
        f"assert tcgemm.__file__ == {tcgemm.__file__!r}"
    )
    run_script(
        f"""
        import nbclient, nbformat
        from jupyter_client import AsyncKernelManager, kernelspec

        notebook = nbformat.read({str(EXAMPLES / name)!r}, as_version=4)
        notebook.cells.insert(0, nbformat.v4.new_code_cell({first_cell!r}))
        os.chdir({str(tmp_path)!r})
        # With no installed kernels to choose from, Jupyter starts this interpreter.
        # Its sockets are files, so that parallel tests cannot race for a port.
        no_kernels = kernelspec.KernelSpecManager(kernel_dirs=[])
        manager = AsyncKernelManager(kernel_spec_manager=no_kernels, transport="ipc", ip="kernel")
        nbclient.NotebookClient(notebook, km=manager).execute(cleanup_kc=True)
        nbformat.write(notebook, "executed.ipynb")
        """,
        IPYTHONDIR=str(tmp_path),
        MPLBACKEND="module://matplotlib_inline.backend_inline",
        **({"CUDA_VISIBLE_DEVICES": ""} if gpu == "hidden" else {}),
    )
    return code_cells(tmp_path / "executed.ipynb")


@with_and_without_gpu
def test_the_pipeline_runs_both_ways_and_shows_the_report(gpu, tmp_path):
    require("sklearn")
    (report,) = executed_cells("accelerate.ipynb", gpu, tmp_path)[-1]["outputs"]
    places = set(re.findall(r">(NumPy|wgmma|wmma|simt)<", "".join(report["data"]["text/html"])))
    assert places == {"NumPy"} if gpu == "hidden" else places > {"NumPy"}


@with_and_without_gpu
def test_the_tour_runs_and_draws_its_plots(gpu, tmp_path):
    require("matplotlib")
    cells = executed_cells("tour.ipynb", gpu, tmp_path)
    plotting = [cell for cell in cells if "plt.show()" in "".join(cell["source"])]
    assert plotting
    for cell in plotting:
        assert any("image/png" in output.get("data", {}) for output in cell["outputs"])
