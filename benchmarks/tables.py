from collections.abc import Iterator, Sequence

Table = Iterator[Sequence[str]]  # the header, then the rows

RATIO_HEADER = "Product", "Against", "Ratio", "Target"


def verdict(ratio: float, target: float) -> str:
    return f"{target:.2f}" if ratio >= target else f"{target:.2f}, **missed**"


def ratio_row(product: str, against: str, ratio: float, target: float | None) -> Sequence[str]:
    return product, against, f"{ratio:.2f}", "" if target is None else verdict(ratio, target)


def print_as_markdown(table: Table) -> None:
    for index, row in enumerate(table):
        print("|", " | ".join(row), "|", flush=True)
        if index == 0:
            print("|" + "---|" * len(row))
