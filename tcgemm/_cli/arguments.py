"""What the commands' arguments share."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager

import tcgemm


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*){2}", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK, such as 16x4096x1024")
    return tuple(map(int, text.lower().split("x")))


@contextmanager
def reporting_errors(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Those of an argument, a setting in the environment, or the lack of a GPU."""
    try:
        yield
    except (MemoryError, TypeError, ValueError, tcgemm.BackendUnavailable) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
