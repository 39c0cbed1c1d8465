"""Decides where a table begins and what its columns are, alike for every source.

It guesses only where no other reading is plausible, and otherwise names the doubt.
"""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import NoReturn

import numpy as np

from .cells import SAMPLE_ROWS, Cells
from .delimited import TITLE_ROWS, usual_width
from .options import ReadOptions, find_name, known_columns, plain

# Names that often mean something else: where a fact came from, or whether an edge has a direction.
_WEAK_ENDS = ("source", "from", "src", "target", "to", "dst")
_WEAK_NAMES = (*_WEAK_ENDS, "type")
_KEY_NAMES = ("", "id", "key", "index", "edge_id", "unnamed:_0")
_MEASURES = ("weight", "score", "confidence", "probability", "count", "distance", "timestamp")
_RELATION_WORD = re.compile("relation|predicate|interaction|edge|link|type|kind|label")
_RULE = re.compile(r"[-=:+| ]*(---|===)[-=:+| ]*")
_NUMBER = re.compile(r"([-+]?[\d.,]+(e[-+]?\d+)?)?", re.IGNORECASE)


@dataclass
class Table:
    """The rows of some cells from ``first_row`` on, with a ``sample`` of each column."""

    cells: Cells
    first_row: int
    header: list[str] | None
    width: int
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        count = len(self.cells) - self.first_row
        # At random, since a file may be sorted, or repeat a pattern.
        drawn = np.random.default_rng(0).choice(count, min(count, SAMPLE_ROWS), replace=False)
        rows = self.cells.rows(self.first_row + np.sort(drawn))
        rows = [row for row in rows if any(row) and row != self.header]
        rows = [row for row in rows if not row[0].startswith("#")] or rows
        self.sample = [[row[i] if i < len(row) else "" for row in rows] for i in range(self.width)]
        self.names = self.header or [""] * self.width

    def column(self, name: str) -> int:
        """Finds a column by its name, or by its number from 1."""
        found = int(name) - 1 if name.isdecimal() else find_name(self.names, [name])
        if found is None or not 0 <= found < self.width:
            self.doubt(f"it has no column {name!r}")
        return found

    def title(self, column: int) -> str:
        return self.names[column] or str(column + 1)

    def doubt(self, cause: str) -> NoReturn:
        shown = self.header or [f"{i}: {''.join(x[:1])}" for i, x in enumerate(self.sample, 1)]
        raise ValueError(
            f"{self.cells.where}: {cause}. Its columns are {shown[:12]}. Name or number them with "
            "`columns`, as HEAD,RELATION,TAIL, or as HEAD,TAIL for edges of one kind."
        )


def _find_header(
    cells: Cells, rows: dict[int, list[str]], first: int, options: ReadOptions
) -> int | None:
    """Takes the first rows that are not blank, and the number of the table's first."""
    top = list(rows)[:TITLE_ROWS]
    for number in top:
        if options.is_header(rows[number]):
            return number
    if options.header is not None or options.wants_names:
        return None if options.header is False else first
    if _RULE.fullmatch("".join(rows.get(first + 1, []))):
        return first
    if known_columns(rows[first]).count(None) > 1:
        return None
    others = (row for row in rows.values() if row != rows[first])
    if any(name and name == cell for row in others for name, cell in zip(rows[first], row)):
        raise ValueError(
            f"{cells.where}: {cells.place(first)} may be a header: {rows[first]}. "
            "Pass `header=True` or `header=False`."
        )
    return first


def _title_note(place: str, row: list[str], header: list[str] | None, body: list[list[str]]) -> str:
    """Describes a row above the table, unless it may be a triple."""
    text = " ".join(row).strip()
    if header and sum(map(bool, row)) >= 3 and len(row) == len(header):
        raise ValueError(f"{place} looks like a triple, but the header comes after it.")
    words = re.split(r"[\s,;|]+", text)
    middle_is_a_label = any(words[len(words) // 2] in other for other in body)
    is_count = text.isdecimal()  # As in OpenKE's files.
    if not header and len(words) in (1, 3) and middle_is_a_label and not is_count:
        raise ValueError(f"{place}: {text!r} is not three cells like the other rows.")
    return f"{place} is skipped as a title: {text[:60]!r}."


def find_table(cells: Cells, options: ReadOptions) -> Table:
    """Passes over titles, comments and ruled lines, to the header and the first row."""
    if cells.names is not None:
        return Table(cells, 0, cells.names, len(cells.names))
    top = cells.rows(np.arange(min(len(cells), SAMPLE_ROWS)))
    rows = {number: row for number, row in enumerate(top) if any(row)}
    data = {n: row for n, row in rows.items() if not _RULE.fullmatch("".join(row))}
    plain_rows = [row for row in data.values() if not row[0].startswith("#")] or list(data.values())
    if not plain_rows:
        raise ValueError(f"{cells.where} has no triples.")
    width = usual_width(plain_rows)[1]
    filled = usual_width([[cell for cell in row if cell] for row in plain_rows])[1]

    def is_in_table(row: list[str]) -> bool:
        count = sum(map(bool, row))
        return count == filled if row[0].startswith("#") else count >= min(2, filled)

    first = next(number for number, row in data.items() if is_in_table(row))
    header = _find_header(cells, rows, first, options)
    start, names = (first, None) if header is None else (header, rows[header])
    notes = [
        _title_note(f"{cells.where}, {cells.place(number)}", row, names, plain_rows[1:])
        for number, row in data.items()
        if number < start and not row[0].startswith("#")
    ]
    if header is None:
        return Table(cells, first, None, width, notes)
    is_ruled = header + 1 in rows and header + 1 not in data
    return Table(cells, header + 1 + is_ruled, rows[header], len(rows[header]), notes)


def _is_numeric(values: list[str]) -> bool:
    return all(_NUMBER.fullmatch(value) for value in values)


def _is_key(table: Table, column: int) -> bool:
    values = table.sample[column][0 if table.header else 1 :]  # The first may be a header yet.
    is_named = bool(table.names[column]) and plain(table.names[column]) in _KEY_NAMES
    is_index = column == 0 and all(map(str.isdecimal, values))
    return (is_named or is_index) and len(set(values)) == len(values)


def _check_weak_names(table: Table, columns: list[int], others: list[int]) -> None:
    """A name such as ``source`` or ``Type`` decides nothing if another column fits as well."""
    head, _, tail = columns
    ends_meet = bool(set(table.sample[head]) & set(table.sample[tail]))
    weak = [column for column in columns if plain(table.names[column]) in _WEAK_NAMES]
    varying = [column for column in others if len(set(table.sample[column])) > 1]
    rivals = [column for column in varying if not _is_numeric(table.sample[column])]
    for column, rival in product(weak, rivals):
        name, rival_name = table.names[column], table.title(rival)
        if len(set(table.sample[column])) == 1:
            table.doubt(f"{name!r} never varies, while {rival_name!r} does")
        comes_late = column in (head, tail) and rival < column and not ends_meet
        as_in_gephi = plain(name) == "type" and plain(rival_name) == "label"
        if comes_late or as_in_gephi:
            table.doubt(f"{rival_name!r} may be meant, and not {name!r}")


def _check_order(table: Table, columns: list[int]) -> None:
    """The two ends share labels, or at least have more of them than the relation."""
    head, middle, tail = (set(table.sample[column]) - {""} for column in columns)
    by_chance = 0.8 if _is_numeric(list(middle)) else 0.1  # Numbers from 0 overlap in any order.

    def overlap(some: set[str], others: set[str]) -> float:
        return len(some & others) / max(1, len(some | others))

    first, second, third = (column + 1 for column in columns)
    for suspect, other, order in (
        (tail, head, (first, third, second)),
        (head, tail, (second, first, third)),
    ):
        like_an_end = overlap(middle, other) > max(by_chance, overlap(head, tail))
        if like_an_end or (len(middle) >= 4 * len(suspect) and overlap(head, tail) < 0.1):
            raise ValueError(
                f"{table.cells.where}: column {order[1]} looks more like the relation than column "
                f"{second}. Pass `columns='{','.join(map(str, order))}'` if it is, "
                f"`columns='{order[0]},{order[2]}'` if it is only a weight, "
                f"or else `columns='{first},{second},{third}'`."
            )


def _by_both_ends(table: Table, head: int, relation: int | None, tail: int) -> list[int]:
    filled = [i for i in range(table.width) if any(table.sample[i]) and not _is_key(table, i)]
    others = [i for i in filled if i not in (head, relation, tail)]
    if relation is None:
        others = [i for i in others if plain(table.names[i]) not in _MEASURES]
        if not others:
            return [head, tail]
        relation = others.pop()
        values, name = table.sample[relation], plain(table.names[relation])
        recurs = 2 * len(set(values)) <= len(values) and not _is_numeric(values)
        if others or not (head < relation < tail or (recurs and _RELATION_WORD.search(name))):
            table.doubt("no column is plainly the relation")
    _check_weak_names(table, [head, relation, tail], others)
    return [head, relation, tail]


def choose_columns(table: Table, options: ReadOptions, is_graph: bool) -> list[int]:
    """Returns the columns of head, relation and tail, or of head and tail alone.

    The order of a graph's columns is checked. Other rows are checked by looking their labels up.
    """
    if options.wanted:
        return [table.column(name) for name in options.wanted]
    head, relation, tail = known = known_columns(table.names)
    if head is not None and tail is not None:
        return _by_both_ends(table, head, relation, tail)

    filled = [i for i in range(table.width) if any(table.sample[i])]
    if len(filled) == 4 and _is_key(table, filled[0]):
        filled = filled[1:]
    has_pairs = table.width == 2 or (is_graph and len(filled) == 2)  # Queries leave cells empty.
    if has_pairs and relation is None:
        known = [head, tail]
    if len(filled) < len(known):
        filled = list(range(table.width))[: len(known)]
    unnamed = [i for i in filled if i not in known]
    if len(unnamed) != known.count(None):
        hint = ". If it has another separator, pass `separator`" if table.width == 1 else ""
        table.doubt(f"cannot tell head, relation and tail{hint}")
    columns = [unnamed.pop(0) if column is None else column for column in known]
    if columns[0] > columns[-1] and any(plain(name) in _WEAK_ENDS for name in table.names):
        table.doubt("the names and the order disagree on which end is the head")
    if is_graph and relation is None and len(columns) == 3:
        _check_order(table, columns)
    return columns
