"""Finds a triples file's separator, header and columns from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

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


def find_layout(where: str, lines: list[tuple[int, str]], options: ReadOptions) -> Layout:
    """Judges a file by its first numbered, non-blank lines."""
    separator = options.separator or _find_separator(where, [line for _, line in lines], options)
    rows = [(number, split_line(line, separator)) for number, line in lines]
    rows = [(number, cells) for number, cells in rows if any(cells)]
    if separator == " ":
        rows = [(number, cells) for number, cells in rows if cells[0] != "#"]
    data = [row for row in rows if not row[1][0].startswith("#")] or rows
    if not data:
        raise ValueError(f"{where} has no triples.")

    header = next((row for row in rows[:TITLE_LINES] if _is_header(row[1], options)), None)
    start = header or next((row for row in data if sum(map(bool, row[1])) > 1), data[0])
    if not header and (options.header or (options.columns and not _numbered(options.columns))):
        header = start
    body = [
        cells for number, cells in data if number > start[0] or (number == start[0] and not header)
    ]
    width = Counter(map(len, body or [start[1]])).most_common(1)[0][0]
    width = len(header[1]) if header else width
    if width < 3:
        raise ValueError(
            f"{where}, line {start[0]}: found {width} column(s) "
            "where head, relation and tail are needed. "
            "If the separator is not a tab, comma, semicolon, pipe or space, pass `separator`."
        )
    filled = [i for i in range(width) if any(len(cells) > i and cells[i] for cells in body)]
    if len(filled) == 4 and _is_index(
        [cells[filled[0]] for cells in body if len(cells) > 3][not header :]
    ):
        filled = filled[1:]
    if len(filled) < 3:
        filled = [0, 1, 2]

    notes = []
    for number, cells in data:
        if number >= start[0]:
            break
        if sum(map(bool, cells)) >= 3 and len(cells) == width:
            raise ValueError(
                f"{where}: line {number} looks like a triple, but line {start[0]} like the header."
            )
        words = re.split(r"[\s,;|]+", " ".join(cells).strip())
        if (
            not header
            and len(words) in (1, 3)
            and any(words[len(words) // 2] in row for row in body)
        ):
            raise ValueError(
                f"{where}, line {number}: {' '.join(words)!r} "
                "is not three cells like the other rows."
            )
        notes.append(
            f"{where}: skipped line {number} as a title: {' '.join(cells).strip()[:60]!r}."
        )

    if header:
        columns = choose_columns(where, header[1], options.columns, filled)
        notes += unused_note(where, header[1], columns)
        guessed = options.columns is None and _known_columns(header[1]) == [None] * 3
        return Layout(separator, header[0] + 1, width, columns, header[1], guessed, notes)
    if options.header is None and _known_columns(start[1]).count(None) == 1:
        raise ValueError(
            f"{where}: line {start[0]} may be a header: {start[1]}. "
            "Pass `header=True` or `header=False`."
        )
    names = [f"{place + 1}: {cell}" for place, cell in enumerate((start[1] + [""] * width)[:width])]
    columns = choose_columns(where, names, options.columns, filled)
    # Rows that begin with '#' may be triples too, so reading starts just after the last title.
    titles = [number for number, _ in data if number < start[0]]
    first_line = next(number for number, _ in rows if number > max(titles, default=0))
    return Layout(separator, first_line, width, columns, None, options.columns is None, notes)
