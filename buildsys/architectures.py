"""Which GPUs each CUDA source is compiled for."""

from pathlib import Path

from buildsys import settings, toolchain

TURING, AMPERE, HOPPER = 75, 80, 90
BLACKWELLS = 100, 120
_FIRST_CUDA_FOR_BLACKWELL = 12080

_NOT_FOR_TURING = {"wmma_bf16.cu", "wmma_f64.cu", "wmma_tf32.cu", "wmma_weight_bf16.cu"}
# Starting early, and the faster float64 product, take instructions that compute_80 lacks.
_OWN_CODE_FOR_HOPPER = {
    "pack.cu",
    "quantize.cu",
    "scale_rows.cu",
    "split.cu",
    "finish.cu",
    "finish_rows.cu",
    "mirror.cu",
    "lines.cu",
    "prove.cu",
    "join.cu",
    "simt.cu",
    "small.cu",
    "thin.cu",
    "wmma_f64.cu",
}


def _known(cuda: Path) -> list[int]:
    has_blackwell = toolchain.version(cuda) >= _FIRST_CUDA_FOR_BLACKWELL
    return [TURING, AMPERE, HOPPER, *(BLACKWELLS if has_blackwell else ())]


def only(cuda: Path) -> int | None:
    """The one architecture to build for, if TCGEMM_ARCH names one."""
    hint = ". 80 serves 8.6 and 8.9 too; 100 and 120 need CUDA 12.8 or later."
    setting = settings.one_of("TCGEMM_ARCH", _known(cuda), hint)
    return int(setting) if setting else None


def is_hopper_only(source: Path) -> bool:
    return "sm90" in source.parts


def targets(source: Path, cuda: Path) -> list[int]:
    """Empty if the source is left out of this build."""
    wanted = [chosen] if (chosen := only(cuda)) else _known(cuda)
    if is_hopper_only(source):
        return [each for each in wanted if each == HOPPER]
    return [each for each in wanted if each != TURING or source.name not in _NOT_FOR_TURING]


def _virtual_architecture(source: Path, target: int) -> int:
    """Targets that share one also share a run of the compiler's front end. It does not depend on
    TCGEMM_ARCH, so that a build for one architecture has the full build's machine code."""
    is_own = target == TURING or (target == HOPPER and source.name in _OWN_CODE_FOR_HOPPER)
    return target if is_own else AMPERE


def _nvcc_list(items: list[str]) -> str:
    return f"[{','.join(items)}]" if len(items) > 1 else items[0]


def gencode_flags(source: Path, cuda: Path) -> list[str]:
    """Machine code for each target, and PTX for later GPUs. A driver that is older than the
    toolkit cannot compile that."""
    if is_hopper_only(source):  # no later GPU has wgmma, so its PTX would be of no use
        return ["-gencode=arch=compute_90a,code=sm_90a"]
    codes: dict[int, list[str]] = {}
    for target in targets(source, cuda):
        codes.setdefault(_virtual_architecture(source, target), []).append(f"sm_{target}")
    ptx = _virtual_architecture(source, only(cuda) or AMPERE)
    codes[ptx].append(f"compute_{ptx}")
    return [
        f"-gencode=arch=compute_{virtual},code={_nvcc_list(code)}"
        for virtual, code in codes.items()
    ]
