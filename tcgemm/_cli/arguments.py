"""What the commands' arguments share."""

import argparse
import re


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*){2}", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK, such as 16x4096x1024")
    return tuple(map(int, text.lower().split("x")))
