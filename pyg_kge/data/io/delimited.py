"""Delimited text: we find the separator, and pyarrow cuts the cells."""

import csv
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .options import ReadOptions

DELIMITERS = ("\t", ",", ";", "|")
TITLE_ROWS = 20


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Returns how many rows have the commonest number of cells, and that number."""
    return max((count, width) for width, count in Counter(map(len, rows)).items())


def _find_separator(where: str, lines: list[str], body: list[str], options: ReadOptions) -> str:
    for mark in DELIMITERS:
        if any(options.is_header(_split(line, mark)) for line in lines[:TITLE_ROWS]):
            return mark
    if len(names := _split(body[0], " ")) == 3 and options.is_header(names):
        return " "
    fits = {}
    for mark in DELIMITERS:
        rows = [cells for line in body if len(cells := _split(line, mark)) > 1]
        if 2 * len(rows) >= len(body):
            fits[mark] = usual_width(rows)
    if "\t" in fits or not fits:
        return "\t" if fits else " "
    best = [mark for mark in fits if fits[mark][0] == max(fits.values())[0]]
    if fits[best[0]][1] == 2 and all(len(line.split()) == 3 for line in body):
        best.append(" ")
    if len(best) > 1:
        raise ValueError(
            f"{where}: both {best[0]!r} and {best[1]!r} could separate it. Pass `separator`."
        )
    return best[0]


def _with_proper_quotes(text: bytes, separator: str) -> bytes:
    """Quotes count only where they enclose a whole cell. Any other is escaped, to stay as text."""
    mark, quoted = re.escape(separator), '"(?:[^"]|"")*"'
    well_formed = rf'\A(?:(?:{quoted}|[^"{mark}\n]*)[{mark}\n])*\z'
    if b'"' not in text:
        return text
    if pc.match_substring_regex(pa.scalar(text, pa.large_binary()), well_formed).as_py():
        return text
    padding = "[" + " \t".replace(separator, "") + "]*+"
    proper, stray = rf'("(?:[^"]++|"")*+"){padding}(?={mark}|$)', rf'("[^{mark}\n]*)'
    cell = rf"(?m)(?<![^{mark}\n]){padding}(?:{proper}|{stray})".encode()
    return re.sub(cell, lambda found: found[1] or b'"%s"' % found[2].replace(b'"', b'""'), text)


def _parse(text: bytes, separator: str, width: int, widest: int) -> list[pa.ChunkedArray]:
    """A missing cell is null. One more column joins whatever lies beyond the ``widest``."""
    numbers, uneven = [], []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        cells: list = _split(row.text, separator)
        beyond = "".join(cells[widest:]) if cells[widest:] else None
        numbers.append(row.number - 1)
        uneven.append([*(cells + [None] * widest)[:widest], beyond])
        return "skip"

    names = [str(number) for number in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if not uneven:
        return table.columns
    # Slices of both tables, in the file's order. That copies nothing.
    rest = pa.table({str(i): pa.array(cells, pa.string()) for i, cells in enumerate(zip(*uneven))})
    pieces, even_rows_before = [], np.array(numbers) - np.arange(len(numbers))
    cuts, starts, counts = np.unique(even_rows_before, return_index=True, return_counts=True)
    for previous, cut, start, count in zip([0, *cuts], cuts, starts, counts):
        pieces += [table[previous:cut], rest[start : start + count]]
    whole = pa.concat_tables([*pieces, table[cuts[-1] :]], promote_options="default")
    return (whole.combine_chunks() if len(pieces) > 1000 else whole).columns


def cut(where: str, text: bytes, lines: list[str], options: ReadOptions) -> list[pa.ChunkedArray]:
    """Returns the columns of a text, whose first ``lines`` that are not blank are given."""
    body = [line for line in lines if not line.lstrip().startswith("#")][:200] or lines
    separator = options.separator or _find_separator(where, lines, body, options)
    rows = [_split(line, separator) for line in body]
    width, widest = max(1, usual_width(rows)[1]), max(1, *map(len, rows))
    if separator == " ":  # There a comment of two words would pass for a row.
        text = re.sub(rb"\n *# .*", b"\n", b"\n" + text.replace(b"\t", b" "))[1:]
        text = text.replace(b" \n", b"\n")
    if separator.isascii():
        return _parse(_with_proper_quotes(text, separator), separator, width, widest)
    text = _with_proper_quotes(text.replace(separator.encode(), b"\x1f"), "\x1f")
    columns = _parse(text, "\x1f", width, widest)  # pyarrow takes a separator of one byte.
    return [pc.replace_substring(column, "\x1f", separator) for column in columns]
