"""Takes the labelled triples out of one source, and names any row that is not one."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Source, as_text, read_cells
from .layout import Table, choose_columns, find_table
from .options import ROLES, ReadOptions

MAX_TRIPLES = 100_000_000
ONLY_RELATION = "related_to"  # Of a table with two columns.
_TRUTH_VALUES = {"1": "0", "+1": "-1", "true": "false", "yes": "no", "1.0": "0.0", "y": "n"}


@dataclass
class LabelledTriples:
    """The head, relation and tail ``labels`` from some ``columns`` and ``rows`` of a table."""

    labels: list[pa.ChunkedArray]
    table: Table
    columns: list[int]
    rows: np.ndarray
    notes: list[str]

    @property
    def where(self) -> str:
        return self.table.cells.where

    def place(self, number: int) -> str:
        return self.table.cells.place(self.rows[number])


def _mask(array: pa.ChunkedArray) -> np.ndarray:
    return array.fill_null(False).to_numpy()


def _text(table: Table, column: int) -> pa.ChunkedArray:
    return as_text(table.cells.columns[column][table.first_row :]).fill_null("")


def _has_cells_from(table: Table, column: int, rows: np.ndarray) -> np.ndarray:
    """Returns which of the table's ``rows`` have anything in that column or beyond."""
    later = (cells[table.first_row :].take(rows) for cells in table.cells.columns[column:])
    filled = (_mask(pc.not_equal(as_text(cells), "")) for cells in later)
    return reduce(np.logical_or, filled, np.zeros(len(rows), dtype=bool))


def _has_line_break(labels: list[pa.ChunkedArray]) -> np.ndarray:
    texts = (chunk.buffers()[2] for column in labels for chunk in column.chunks)
    if not any(text and b"\n" in text.to_pybytes() for text in texts):  # Far faster than by cell.
        return np.zeros(len(labels[0]), dtype=bool)
    return _mask(reduce(pc.or_, (pc.match_substring(column, "\n") for column in labels)))


def _too_long(table: Table, columns: list[int], options: ReadOptions) -> np.ndarray:
    """Marks rows with cells that no column accounts for, as when a label holds the separator."""
    too_long = np.zeros(len(table.cells) - table.first_row, dtype=bool)
    unexpected = table.width if table.header or options.wanted else max(columns) + 1
    if unexpected < len(table.cells.columns):
        rows = np.flatnonzero(_mask(table.cells.columns[unexpected][table.first_row :].is_valid()))
        # Where every line ends with the separator, as in Markdown, the surplus lands before that.
        ends_open = bool(table.header) and not table.names[-1] and max(columns) + 1 < table.width
        too_long[rows] = _has_cells_from(table, unexpected - ends_open, rows)
    return too_long


def _refuse_false_rows(table: Table, unused: list[int]) -> None:
    true, false = set(_TRUTH_VALUES), set(_TRUTH_VALUES.values())
    for column in unused:
        sample = {value.lower() for value in table.sample[column]}
        is_index = table.sample[column] == ["0", "1"]
        if sample <= true | false | {""} and not is_index:
            values = {value.lower(): value for value in _text(table, column).unique().to_pylist()}
            if false & values.keys():
                mark = next((values[value] for value in sorted(true) if value in values), "1")
                raise ValueError(
                    f"{table.cells.where}: the column {table.title(column)!r} may mark false "
                    f"triples. Pass `keep='{table.title(column)}={mark}'` for the true ones alone, "
                    "or `keep='all'`."
                )


def _refuse_malformed(table: Table, malformed: np.ndarray, faults: dict[str, np.ndarray]) -> None:
    """Blank rows and comments are let pass."""
    rows = np.flatnonzero(malformed)
    first_cells = as_text(table.cells.columns[0][table.first_row :].take(rows))
    is_comment = _mask(pc.starts_with(first_cells, "#")) & (table.cells.unit == "line")
    for row in rows[_has_cells_from(table, 0, rows) & ~is_comment][:1]:
        cells, number = table.cells, row + table.first_row
        problem = " and ".join(fault for fault, found in faults.items() if found[row])
        shown = str(cells.rows(np.array([number]))[0])[:100]
        if cells.where == "The DataFrame":
            shown += ". pandas reads labels such as NA as missing, unless keep_default_na=False"
        raise ValueError(f"{cells.where}, {cells.place(number)}: {problem}: {shown}")


def read_triples(
    source: Source, options: ReadOptions, facts: bool = False, blanks: bool = False
) -> LabelledTriples:
    """With ``facts``, the rows are taken as true. With ``blanks``, each may lack one cell."""
    cells = read_cells(source, options)
    if len(cells) > MAX_TRIPLES:
        raise ValueError(f"{cells.where} has more than the limit of {MAX_TRIPLES:,} triples.")
    if not len(cells):
        cells.columns, cells.names = [pa.chunked_array([], pa.string())] * 3, list(ROLES)
        options = ReadOptions()
    table = find_table(cells, options)
    columns = choose_columns(table, options, facts)
    roles = ROLES if len(columns) == 3 else ROLES[::2]
    for role, column in zip(roles, columns):
        name, values = table.names[column], cells.columns[column]
        if name and table.names.count(name) > 1 and (options.wants_names or not options.wanted):
            table.doubt(f"it has two columns called {name!r}")
        if pa.types.is_floating(values.type) and not values.null_count:
            table.doubt(f"the {role} column holds floats, which are no exact labels")
    unused = [column for column in range(table.width) if column not in columns]
    if facts and options.keep is None:
        _refuse_false_rows(table, unused)

    labels = [_text(table, column) for column in columns]
    empty = {f"the {role} is empty": _mask(pc.equal(x, "")) for role, x in zip(roles, labels)}
    too_long = _too_long(table, columns, options)
    faults = {
        "a label holds a line break, or a quote is not closed": _has_line_break(labels),
        "it has too many cells; quote a label that holds the separator": too_long,
    }
    malformed = reduce(np.logical_or, faults.values()) | (sum(empty.values()) > int(blanks))
    _refuse_malformed(table, malformed, empty | faults)

    kept = ~malformed
    if table.header and cells.names is None:  # Files joined end to end repeat it.
        repeats = (pc.equal(x, table.header[column]) for x, column in zip(labels, columns))
        kept &= ~_mask(reduce(pc.and_, repeats))
    notes = cells.notes + table.notes
    if options.keep not in (None, "all"):
        name, _, value = str(options.keep).partition("=")
        wanted = _mask(pc.equal(_text(table, table.column(name)), value))
        notes.append(f"{cells.where}: left out {(kept & ~wanted).sum():,} row(s) by `keep`.")
        kept &= wanted
    if names := [repr(table.names[column]) for column in unused if table.names[column]]:
        notes.append(f"{cells.where}: unused columns: {', '.join(names)}.")

    if not kept.all():
        labels = [column.filter(kept) for column in labels]
    if len(labels) == 2:
        notes.append(f"{cells.where} has no relations, so each edge is {ONLY_RELATION!r}.")
        labels.insert(1, pa.chunked_array([pa.repeat(ONLY_RELATION, len(labels[0]))]))
    return LabelledTriples(labels, table, columns, np.flatnonzero(kept) + table.first_row, notes)
