"""The command line: python -m tcgemm."""

import argparse
import signal
import sys

import tcgemm
from tcgemm._cli import run
from tcgemm._cli.arguments import reporting_errors


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def main(arguments: list[str]) -> int:
    # The modules that these load would hide a program's own of the same names.
    from tcgemm._cli import bench, tune
    from tcgemm._cli.demo import run_demo
    from tcgemm._cli.selftest import run_selftest

    parser = argparse.ArgumentParser(prog="python -m tcgemm", description=tcgemm.__doc__)
    commands = parser.add_subparsers(dest="command")
    demo = commands.add_parser("demo", help="multiply on every back end, and check (the default)")
    demo.add_argument(
        "size", nargs="?", type=_size, help="M, N and K (default: 4096 with a GPU, else 1024)"
    )
    commands.add_parser("info", help="show the build, the devices and the kernels")
    commands.add_parser("selftest", help="check every kernel that this machine can run")
    tune.add_arguments(
        commands.add_parser("tune", help="find and remember the fastest kernel for a product")
    )
    bench.add_arguments(commands.add_parser("bench", help="compare with NumPy, PyTorch and CuPy"))
    commands.add_parser("run", help=run.HELP)

    names_command = arguments and arguments[0] in (*commands.choices, "-h", "--help")
    parsed = parser.parse_args(arguments if names_command else ["demo", *arguments])
    with reporting_errors(parser):
        print(tcgemm.info(), end="\n\n", flush=True)
        if parsed.command == "info":
            print(tcgemm.kernels())
            return 0
        if parsed.command == "bench":
            return bench.run(parsed)
        if parsed.command == "tune":
            return tune.run(parsed)
        is_right = run_selftest() if parsed.command == "selftest" else run_demo(parsed.size)
        return 0 if is_right else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["run"]:
        run.main(sys.argv[2:])
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
        sys.exit(main(sys.argv[1:]))
