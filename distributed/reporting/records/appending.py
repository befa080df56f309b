"""Adds to the end of a file, and reads CSV files whose writer may have been killed doing so.

Below their header these CSV files hold only numbers, so each line there is one row.
"""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

_BLOCK_BYTES = 1 << 16
# Apostrophes are passed over, so that the one that `text_cell` adds can be told from a user's.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def append(path: Path, content: bytes) -> None:
    """Adds all of `content` or none of it, so a retry after a full disk is safe."""
    if not content:
        return
    # Opened anew each time, because a bucket mount uploads a file only when it is closed.
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def text_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def header_line(columns: Sequence[str]) -> bytes:
    """Returns the names as a CSV record, quoted where they need it."""
    line = io.StringIO()
    # Its own line ending makes it quote both CR and LF.
    csv.writer(line).writerow(map(text_cell, columns))
    return line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n"


def read_header(file: BinaryIO) -> list[str]:
    """Reads one CSV record and stops right behind it. A torn record gives no names."""
    lines = (line.decode(errors="replace") for line in file if line.endswith(b"\n"))
    try:
        cells = next(csv.reader(lines, strict=True), [])
    except csv.Error:
        return []
    return [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells]


def lines_backwards(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and text of each line past the file's position, the last one first."""
    start = file.tell()
    position = file.seek(0, os.SEEK_END)
    unfinished = b""
    while position > start:
        size = min(_BLOCK_BYTES, position - start)
        position -= size
        file.seek(position)
        block = file.read(size) + unfinished
        lines = block.splitlines(keepends=True)
        unfinished = lines.pop(0) if position > start else b""
        offset = position + len(block)
        for line in reversed(lines):
            offset -= len(line)
            yield offset, line


def cut_tail(file: BinaryIO, columns: Sequence[str], keep_until: int | None) -> dict[str, float]:
    """Removes torn rows and those beyond `keep_until` from the end; returns the last one kept.

    The file's position must be right behind its header.
    """
    end = file.tell()
    last = {}
    for offset, line in lines_backwards(file):
        row = parse_row(line, columns)
        if row and (keep_until is None or row["env_steps"] <= keep_until):
            end = offset + len(line)
            last = row
            break
    if end < file.seek(0, os.SEEK_END):
        file.truncate(end)
    return last


def parse_row(line: bytes, columns: Sequence[str]) -> dict[str, float]:
    """Returns the row's numbers by name, without blanks or unnamed ones; none if damaged."""
    try:
        cells = zip(columns, line.rstrip(b"\r\n").split(b","), strict=True)
        row = {name: float(cell) for name, cell in cells if name and cell}
    except ValueError:
        return {}
    return row if line.endswith(b"\n") and "env_steps" in row else {}
