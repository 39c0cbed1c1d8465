"""Reads labelled triples from text, N-Triples, Parquet and DataFrames."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .cells import MAX_BYTES, read_lines, split_lines
from .layout import (
    ROLES,
    TITLE_LINES,
    Layout,
    ReadOptions,
    choose_columns,
    find_layout,
    unused_note,
)

MAX_TRIPLES = 100_000_000
SAMPLE_LINES = 200
_SEARCHED_LINES = 2**16
_NOT_BLANK, _NOT_BLANK_OR_COMMENT = r"\S", r"^\s*([^#\s]|#\S)"
_NODE = r"<[^<>\s]*>|_:[^\s<]*[^\s<.]"
_LITERAL = r'"(?:[^"\\]|\\.)*"(?:@[\w-]+|\^\^<[^<>\s]*>)?'
_STATEMENT = (
    rf"^\s*(?P<head>{_NODE})\s*(?P<relation><[^<>\s]*>)"
    rf"\s*(?P<tail>{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?$"
)
Blocks = Iterable[tuple[int, pa.Array]]


@dataclass
class LabelledTriples:
    """The ``head``, ``relation`` and ``tail`` labels from one source, with notes on them."""

    where: str
    table: pa.Table
    notes: list[str] = field(default_factory=list)
    layout: Layout | None = None


def read_triples(
    source: Path | pd.DataFrame, options: ReadOptions, blanks: bool = False
) -> LabelledTriples:
    """Reads one source. With ``blanks``, a row may leave its head or tail empty, as a query."""
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, options, blanks)
    if source.stat().st_size > MAX_BYTES:
        raise ValueError(f"{source} is larger than the limit of {MAX_BYTES >> 30} GiB a file.")
    if source.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{source} is a spreadsheet workbook. Save the sheet as UTF-8 CSV.")
    if source.suffix.lower() in (".json", ".jsonl", ".ttl", ".rdf", ".owl", ".xml"):
        raise ValueError(
            f"{source}: cannot read {source.suffix}. Convert it to CSV, Parquet or N-Triples."
        )
    if source.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(source, options, blanks)
    return _read_text(source, options, blanks)


def _collect(where: str, parts: Iterable[list[pa.Array]]) -> pa.Table:
    tables, count = [], 0
    for columns in parts:
        tables.append(pa.table(columns, names=list(ROLES)))
        count += len(tables[-1])
        _check_count(where, count)
    return pa.concat_tables(
        tables or [pa.table({role: pa.array([], pa.string()) for role in ROLES})]
    )


def _check_count(where: str, count: int) -> None:
    if count > MAX_TRIPLES:
        raise ValueError(f"{where} has more than the limit of {MAX_TRIPLES:,} triples.")


def _mask(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _sample(number: int, lines: pa.Array) -> list[tuple[int, str]] | None:
    """Returns the numbered lines to judge a file by, or ``None`` if a later block must do."""

    def matching(pattern: str) -> np.ndarray:
        return np.flatnonzero(_mask(pc.match_substring_regex(lines[:_SEARCHED_LINES], pattern)))

    written, content = matching(_NOT_BLANK), matching(_NOT_BLANK_OR_COMMENT)
    if not len(content) and len(lines) <= _SEARCHED_LINES:
        return None
    used = np.union1d(written[:TITLE_LINES], content[:SAMPLE_LINES])
    return list(zip((used + number).tolist(), lines.take(used).to_pylist()))


def _read_text(path: Path, options: ReadOptions, blanks: bool) -> LabelledTriples:
    where, later_blocks = str(path), read_lines(path, options.encoding)
    for first_block in later_blocks:
        sample = _sample(*first_block)
        if sample is not None:
            break
    else:
        return LabelledTriples(where, _collect(where, []))
    blocks = chain([first_block], later_blocks)
    first_line = next((line for _, line in sample if not line.lstrip().startswith("#")), "")
    if re.match(_STATEMENT, first_line) or ".nt" in path.suffixes:
        return _read_ntriples(where, blocks)
    layout = find_layout(where, sample, options)
    parts = (_cut_columns(where, number, lines, layout, blanks) for number, lines in blocks)
    return LabelledTriples(where, _collect(where, parts), layout.notes, layout)


class _Cells:
    """A block's cells end to end, followed by an empty one that stands for any that is missing."""

    def __init__(self, lines: pa.Array, separator: str) -> None:
        rows = split_lines(lines, separator)
        self.values = pa.concat_arrays([rows.flatten(), pa.array([""])])
        offsets = rows.offsets.to_numpy()
        self.start, self.stop, self.sizes = offsets[:-1], offsets[1:], np.diff(offsets)
        self.filled = pc.binary_length(self.values).to_numpy() > 0
        self._filled_before = np.concatenate([[0], np.cumsum(self.filled, dtype=np.int32)])

    def positions(self, column: int) -> np.ndarray:
        return np.where(self.sizes > column, self.start + column, len(self.values) - 1)

    def column(self, column: int) -> pa.Array:
        return self.values.take(self.positions(column))

    def any_filled_from(self, column: int) -> np.ndarray:
        first = np.minimum(self.start + column, self.stop)
        return self._filled_before[self.stop] > self._filled_before[first]

    def rows_with_quoted_cell_outside(self, columns: list[int]) -> np.ndarray:
        quoted = _mask(pc.starts_with(self.values, '"'))
        for column in columns:
            quoted[self.positions(column)] = False
        return np.searchsorted(self.start, np.flatnonzero(quoted), side="right") - 1


def _has_open_quote(line: str) -> bool:
    return line.count('"') % 2 == 1


def _cut_columns(
    where: str, number: int, lines: pa.Array, layout: Layout, blanks: bool
) -> list[pa.Array]:
    """Returns the head, relation and tail of a block of lines, whose first has that ``number``."""
    skipped = max(0, layout.first_line - number)
    lines, number = lines[skipped:], number + skipped
    cells = _Cells(lines, layout.separator)

    present = [cells.filled[cells.positions(column)] for column in layout.columns]
    has_head, has_relation, has_tail = present
    has_ends = has_head | has_tail if blanks else has_head & has_tail
    too_many = cells.any_filled_from(layout.columns[-1] + 1 if layout.by_position else layout.width)
    is_triple = has_relation & has_ends & ~too_many
    if layout.separator == " ":
        is_triple &= _mask(pc.not_equal(cells.column(0), "#"))
    is_comment_or_blank = _mask(pc.starts_with(cells.column(0), "#")) | ~cells.any_filled_from(0)

    for row in cells.rows_with_quoted_cell_outside(layout.columns).tolist():
        if is_triple[row] and _has_open_quote(lines[row].as_py()):
            raise ValueError(
                f"{where}, line {number + row}: a quote is not closed. A cell cannot span lines."
            )
    malformed = np.flatnonzero(~is_triple & ~is_comment_or_blank)
    if len(malformed):
        row = int(malformed[0])
        if too_many[row]:
            problem = f"{cells.sizes[row]} cells are too many; "
            problem += f"quote a label that holds {layout.separator!r}"
        else:
            empty = [role for role, has_role in zip(ROLES, present) if not has_role[row]]
            problem = f"the {' and '.join(empty)} {'are' if empty[1:] else 'is'} empty or missing"
        if any(map(_has_open_quote, lines[max(0, row - 1) : row + 1].to_pylist())):
            problem += " (a quoted cell cannot span lines)"
        raise ValueError(f"{where}, line {number + row}: {problem}: {lines[row].as_py()[:100]!r}")

    columns = [cells.column(column) for column in layout.columns]
    if layout.header:  # Files joined end to end repeat it.
        names = [layout.header[column] for column in layout.columns]
        repeats = [_mask(pc.equal(column, name)) for column, name in zip(columns, names)]
        is_triple &= ~np.logical_and.reduce(repeats)
    return [column.filter(is_triple) for column in columns]


def _read_ntriples(where: str, blocks: Blocks) -> LabelledTriples:
    literals = 0

    def label(terms: pa.Array) -> pa.Array:
        terms = pc.utf8_trim(terms, "<>")
        escaped = pc.match_substring(terms, "\\")
        plain = [
            re.sub(r"\\u(\w{4})|\\U(\w{8})", lambda code: chr(int(code[1] or code[2], 16)), term)
            for term in terms.filter(escaped).to_pylist()
        ]
        return pc.replace_with_mask(terms, escaped, pa.array(plain, terms.type))

    def parts() -> Iterator[list[pa.Array]]:
        nonlocal literals
        for number, lines in blocks:
            found = pc.extract_regex(lines, _STATEMENT)
            ignored = pc.match_substring_regex(lines, r"^\s*(#|$)")
            for row in np.flatnonzero(_mask(pc.and_not(found.is_null(), ignored)))[:1].tolist():
                raise ValueError(
                    f"{where}, line {number + row}: not N-Triples: {lines[row].as_py()[:100]!r}"
                )
            terms = found.drop_null().flatten()
            links = pc.invert(pc.starts_with(terms[2], '"'))
            literals += links.false_count
            yield [label(term.filter(links)) for term in terms]

    table = _collect(where, parts())
    return LabelledTriples(
        where, table, [f"{where}: skipped {literals:,} literal(s)."] if literals else []
    )


def _read_parquet(path: Path, options: ReadOptions, blanks: bool) -> LabelledTriples:
    try:
        file = pq.ParquetFile(path)
        _check_count(str(path), file.metadata.num_rows)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        columns = choose_columns(str(path), names, options.columns, range(len(names)))
        table = file.read([names[place] for place in columns])
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a whole Parquet file: {error}") from None
    return _from_columns(str(path), names, columns, table.columns, blanks)


def _read_frame(frame: pd.DataFrame, options: ReadOptions, blanks: bool) -> LabelledTriples:
    where, names = "The DataFrame", [str(name) for name in frame.columns]
    _check_count(where, len(frame))
    columns = choose_columns(where, names, options.columns, range(len(names)))
    series = [frame.iloc[:, place] for place in columns]
    arrays = [pa.array(one.astype("string") if one.dtype == object else one) for one in series]
    return _from_columns(where, names, columns, arrays, blanks)


def _from_columns(
    where: str, names: list[str], columns: list[int], arrays: list[pa.Array], blanks: bool
) -> LabelledTriples:
    labels = []
    for role, array in zip(ROLES, arrays):
        if pa.types.is_floating(array.type) and array.null_count == 0 and len(array):
            raise ValueError(
                f"{where}: the {role} column holds floats, which are no exact labels. Use text."
            )
        labels.append(pc.fill_null(pc.cast(array, pa.large_string()), ""))
        row = pc.index(labels[-1], "").as_py()
        if row >= 0 and (role == "relation" or not blanks):
            raise ValueError(
                f"{where}, row {row + 1}: the {role} is empty. "
                "(pandas reads labels such as NA as missing "
                "unless given dtype=str and keep_default_na=False.)"
            )
    return LabelledTriples(where, _collect(where, [labels]), unused_note(where, names, columns))
