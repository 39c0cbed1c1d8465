"""Finds a triples file's separator, header and columns from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .cells import split_line

ROLES = ("head", "relation", "tail")
# Earlier names win, so that `subject, predicate, object, source` leaves `source` unused.
NAMES = (
    ("head", "subject", "source", "from", "src"),
    ("relation", "predicate", "relationship", "rel", "type"),
    ("tail", "object", "target", "to", "dst"),
)
DELIMITERS = ("\t", ",", ";", "|")
TITLE_LINES = 20


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about a file. ``None`` means: find out."""

    columns: Sequence[str | int] | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.columns is not None and (len(self.columns) != 3 or len(set(self.columns)) != 3):
            raise ValueError(
                "`columns` takes three different names or numbers: head,relation,tail."
            )
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError("`separator` takes one character, other than a quote or a line end.")


@dataclass
class Layout:
    separator: str
    first_line: int
    width: int
    columns: list[int]
    header: list[str] | None = None
    by_position: bool = False
    notes: list[str] = field(default_factory=list)


def _plain(name: str) -> str:
    return "_".join(name.lstrip("#?:").replace("_", " ").casefold().split())


def _known_columns(names: Sequence[str]) -> list[int | None]:
    plain = [_plain(name) for name in names]
    return [next((plain.index(name) for name in role if name in plain), None) for role in NAMES]


def _named_columns(names: Sequence[str], wanted: Sequence[str | int] | None) -> list[int | None]:
    if wanted is None:
        return _known_columns(names)
    plain = [_plain(name) for name in names]
    exact = [names.index(name) if name in names else None for name in map(str, wanted)]
    loose = [plain.index(name) if name in plain else None for name in map(_plain, map(str, wanted))]
    return [second if first is None else first for first, second in zip(exact, loose)]


def _numbered(wanted: Sequence[str | int] | None) -> list[int] | None:
    return (
        [int(n) - 1 for n in wanted] if wanted and all(str(n).isdecimal() for n in wanted) else None
    )


def choose_columns(
    where: str, names: Sequence[str], wanted: Sequence[str | int] | None, filled: Sequence[int]
) -> list[int]:
    """Returns the columns of head, relation and tail. Only the ``filled`` ones hold data."""
    if numbers := _numbered(wanted):
        if min(numbers) < 0 or max(numbers) >= len(names):
            raise ValueError(f"{where} has {len(names)} columns; `columns` counts them from 1.")
        return numbers
    found = _named_columns(names, wanted)
    if None in found and wanted is None and len(filled) == 3:
        rest = iter(place for place in filled if place not in found)
        found = [next(rest) if place is None else place for place in found]
    columns = [place for place in found if place is not None]
    if len(set(columns)) < 3:
        raise ValueError(
            f"{where}: cannot tell head, relation and tail among the columns {list(names[:12])}. "
            "Name or number them with `columns`, as HEAD,RELATION,TAIL."
        )
    for place in columns:
        if names[place] and names.count(names[place]) > 1:
            raise ValueError(
                f"{where} has two columns called {names[place]!r}. Number them with `columns`."
            )
    return columns


def unused_note(where: str, names: Sequence[str], columns: Sequence[int]) -> list[str]:
    unused = [repr(name) for place, name in enumerate(names) if name and place not in columns]
    return [f"{where}: unused columns: {', '.join(unused)}."] if unused else []


def _is_header(cells: list[str], options: ReadOptions) -> bool:
    wanted = None if _numbered(options.columns) else options.columns
    return options.header is not False and None not in _named_columns(cells, wanted)


def _find_separator(where: str, lines: list[str], options: ReadOptions) -> str:
    for separator in DELIMITERS:
        if any(_is_header(split_line(line, separator), options) for line in lines[:TITLE_LINES]):
            return separator
    lines = [line for line in lines if not line.lstrip().startswith("#")] or lines
    if lines and len(names := split_line(lines[0], " ")) == 3 and _is_header(names, options):
        return " "
    widths = {mark: [len(split_line(line, mark)) for line in lines] for mark in (*DELIMITERS, " ")}
    wide = {mark: sum(width >= 3 for width in widths[mark]) for mark in DELIMITERS}
    if 2 * wide["\t"] >= len(lines):
        return "\t"
    best = [mark for mark in DELIMITERS if wide[mark] == max(wide.values()) >= len(lines) / 2]
    if len(best) > 1:
        raise ValueError(
            f"{where}: both {best[0]!r} and {best[1]!r} could separate it. Pass `separator`."
        )
    # A two-column file must fail as such, not fall apart at the spaces in its labels.
    narrow = [
        mark for mark in DELIMITERS if 2 * sum(width > 1 for width in widths[mark]) > len(lines)
    ]
    return (best or narrow or [" "])[0]


def _is_index(values: list[str]) -> bool:
    numbers = [int(value) for value in values if value.isdecimal() and len(value) < 20]
    return len(set(numbers)) == len(values) > 1


class _Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def num_filled(self) -> int:
        return sum(map(bool, self.cells))


def _filled_columns(body: list[list[str]], width: int, has_header: bool) -> list[int]:
    """Returns the columns that hold data, but for an index column."""
    filled = [i for i in range(width) if any(len(cells) > i and cells[i] for cells in body)]
    if len(filled) == 4:
        first_column = [cells[filled[0]] for cells in body if len(cells) > 3]
        # Without a known header, the first row may still be one.
        if _is_index(first_column if has_header else first_column[1:]):
            return filled[1:]
    return filled if len(filled) >= 3 else [0, 1, 2]


def _title_note(
    where: str, row: _Row, start: _Row, width: int, body: list[list[str]], has_header: bool
) -> str:
    """Describes a row above the table, unless it may be a triple."""
    if row.num_filled >= 3 and len(row.cells) == width:
        raise ValueError(
            f"{where}: line {row.number} looks like a triple, "
            f"but line {start.number} like the header."
        )
    text = " ".join(row.cells).strip()
    words = re.split(r"[\s,;|]+", text)
    middle_is_a_label = any(words[len(words) // 2] in cells for cells in body)
    if not has_header and len(words) in (1, 3) and middle_is_a_label:
        raise ValueError(
            f"{where}, line {row.number}: {' '.join(words)!r} "
            "is not three cells like the other rows."
        )
    return f"{where}: skipped line {row.number} as a title: {text[:60]!r}."


def _first_row(rows: list[_Row], data: list[_Row], options: ReadOptions) -> tuple[_Row, bool]:
    """Returns the row with which the table begins, and whether it is a header."""
    for row in rows[:TITLE_LINES]:
        if _is_header(row.cells, options):
            return row, True
    columns_by_name = bool(options.columns) and not _numbered(options.columns)
    first = next((row for row in data if row.num_filled > 1), data[0])
    return first, bool(options.header) or columns_by_name


def find_layout(where: str, lines: list[tuple[int, str]], options: ReadOptions) -> Layout:
    """Judges a file by its first numbered, non-blank lines."""
    separator = options.separator or _find_separator(where, [line for _, line in lines], options)
    rows = [_Row(number, split_line(line, separator)) for number, line in lines]
    rows = [row for row in rows if row.num_filled]
    if separator == " ":
        rows = [row for row in rows if row.cells[0] != "#"]
    data = [row for row in rows if not row.cells[0].startswith("#")] or rows
    if not data:
        raise ValueError(f"{where} has no triples.")

    start, has_header = _first_row(rows, data, options)
    first_of_body = start.number + 1 if has_header else start.number
    body = [row.cells for row in data if row.number >= first_of_body]
    width = len(start.cells) if has_header else Counter(map(len, body)).most_common(1)[0][0]
    if width < 3:
        raise ValueError(
            f"{where}, line {start.number}: found {width} column(s) "
            "where head, relation and tail are needed. "
            "If the separator is not a tab, comma, semicolon, pipe or space, pass `separator`."
        )
    filled = _filled_columns(body, width, has_header)
    titles = [row for row in data if row.number < start.number]
    notes = [_title_note(where, row, start, width, body, has_header) for row in titles]

    if has_header:
        columns = choose_columns(where, start.cells, options.columns, filled)
        notes += unused_note(where, start.cells, columns)
        by_position = options.columns is None and _known_columns(start.cells) == [None] * 3
        return Layout(separator, first_of_body, width, columns, start.cells, by_position, notes)
    if options.header is None and _known_columns(start.cells).count(None) == 1:
        raise ValueError(
            f"{where}: line {start.number} may be a header: {start.cells}. "
            "Pass `header=True` or `header=False`."
        )
    examples = (start.cells + [""] * width)[:width]
    names = [f"{number}: {cell}" for number, cell in enumerate(examples, 1)]
    columns = choose_columns(where, names, options.columns, filled)
    # Rows that begin with '#' may be triples too, so reading starts just after the last title.
    last_title = titles[-1].number if titles else 0
    first_line = next(row.number for row in rows if row.number > last_title)
    return Layout(separator, first_line, width, columns, None, options.columns is None, notes)
