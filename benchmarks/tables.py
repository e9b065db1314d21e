from collections.abc import Iterator, Sequence

Table = Iterator[Sequence[str]]  # the header, then the rows


def verdict(ratio: float, target: float) -> str:
    return f"{target:.2f}" if ratio >= target else f"{target:.2f}, **missed**"


def print_as_markdown(table: Table) -> None:
    for index, row in enumerate(table):
        print("|", " | ".join(row), "|", flush=True)
        if index == 0:
            print("|" + "---|" * len(row))
