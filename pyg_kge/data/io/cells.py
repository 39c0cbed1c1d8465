"""Lines of a text file, and the cells of a line."""

import gzip
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_BYTES = 4 * 2**30
MAX_LINE = 2**20
QUOTED = r'"((?:[^"]|"")*)"'


def read_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, pa.Array]]:
    """Yields blocks of lines, each with the number of its first line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number, size = 1, 0
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            while text := file.read(2**24):
                text += file.readline(MAX_LINE + 1)
                size += len(text)
                if size > MAX_BYTES:
                    raise ValueError(
                        f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB."
                    )
                if "\0" in text:
                    raise UnicodeError
                lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
                if pc.max(pc.binary_length(lines)).as_py() > MAX_LINE:
                    raise ValueError(
                        f"{path} has a line longer than the limit of {MAX_LINE >> 20} MiB."
                    )
                yield number, pc.utf8_ltrim(lines, "\ufeff")
                number += len(lines)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding with `encoding` "
            "(such as latin-1, cp1252 or utf-16), or save it as UTF-8 CSV."
        ) from None
    except LookupError:
        raise ValueError(f"`encoding` {encoding!r} is not a known encoding.") from None
    except (EOFError, gzip.BadGzipFile, gzip.zlib.error) as error:  # type: ignore[attr-defined]
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    if separator == " ":
        return re.compile(rf"[ \t]*(?:{QUOTED}(?![^ \t])|([^ \t]+))")
    mark = re.escape(separator)
    space = rf"[^\S{mark}]*+"
    return re.compile(rf"{mark}(?:{space}{QUOTED}{space}(?={mark}|$)|([^{mark}]*))")


def split_line(line: str, separator: str) -> list[str]:
    """Returns a line's labels. Quotes count only where they enclose a whole cell."""
    cells = _cell_pattern(separator).findall(line.strip() if separator == " " else separator + line)
    return [(quoted.replace('""', '"') or plain).strip() for quoted, plain in cells]


def split_lines(lines: pa.Array, separator: str) -> pa.ListArray:
    """:func:`split_line` for many lines. Only those with awkward quotes go through Python."""
    if separator == " ":
        rows = pc.ascii_split_whitespace(pc.utf8_trim_whitespace(lines))
    else:
        rows = pc.split_pattern(lines, separator)
    cells = pc.utf8_trim_whitespace(rows.flatten())
    opened = pc.starts_with(cells, '"')
    if not pc.any(opened).as_py():
        return pa.ListArray.from_arrays(rows.offsets, cells)

    inner = pc.utf8_slice_codeunits(cells, 1, -1)
    closed = pc.and_(pc.ends_with(cells, '"'), pc.greater(pc.binary_length(cells), 1))
    simple = pc.and_not(closed, pc.match_substring(inner, '"'))
    slow = pc.unique(pc.list_parent_indices(rows).filter(pc.and_not(opened, simple))).to_numpy()
    rows = pa.ListArray.from_arrays(
        rows.offsets, pc.if_else(opened, pc.utf8_trim_whitespace(inner), cells)
    )
    redone = pa.array(
        [split_line(line, separator) for line in lines.take(slow).to_pylist()], rows.type
    )
    order = np.arange(len(rows))
    order[slow] = len(rows) + np.arange(len(slow))
    return pa.concat_arrays([rows, redone]).take(order)
