"""Tables that print well in a terminal and in a notebook."""

import html
from collections.abc import Sequence

Rows = Sequence[Sequence[object]]


def text_table(rows: Rows, header: Sequence[str] = ()) -> str:
    cells = [[str(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(rows: Rows, header: Sequence[str] = ()) -> str:
    def line(tag: str, row: Sequence[object]) -> str:
        cells = (f'<{tag} style="text-align: left">{html.escape(str(c))}</{tag}>' for c in row)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table>{line('th', header) if header else ''}{body}</table>"


def byte_size(count: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} bytes"


class Table:
    """Shows itself as the table that `_rows` gives, and then its `_remarks`."""

    _header: Sequence[str] = ()

    def _rows(self) -> Rows:
        raise NotImplementedError

    def _remarks(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        return "\n".join([text_table(self._rows(), self._header), *self._remarks()])

    def _repr_html_(self) -> str:
        table = html_table(self._rows(), self._header)
        return table + "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())
