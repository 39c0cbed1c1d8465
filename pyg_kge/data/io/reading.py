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
# Lines that are not blank, and those that are no plain comment either.
_SAMPLED = r"\S", r"^\s*([^#\s]|#\S)"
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


def _read_text(path: Path, options: ReadOptions, blanks: bool) -> LabelledTriples:
    where, blocks = str(path), read_lines(path, options.encoding)
    for first in blocks:
        written, content = (
            np.flatnonzero(_mask(pc.match_substring_regex(first[1][: 2**16], p))) for p in _SAMPLED
        )
        if len(content) or len(first[1]) > 2**16:
            break
    else:
        return LabelledTriples(where, _collect(where, []))
    used = np.union1d(written[:TITLE_LINES], content[:SAMPLE_LINES])
    sample = list(zip((used + first[0]).tolist(), first[1].take(used).to_pylist()))
    lead = next((line for _, line in sample if not line.lstrip().startswith("#")), "")
    if re.match(_STATEMENT, lead) or ".nt" in path.suffixes:
        return _read_ntriples(where, chain([first], blocks))
    layout = find_layout(where, sample, options)
    parts = (_cut_columns(where, *block, layout, blanks) for block in chain([first], blocks))
    return LabelledTriples(where, _collect(where, parts), layout.notes, layout)


def _cut_columns(
    where: str, number: int, lines: pa.Array, layout: Layout, blanks: bool
) -> list[pa.Array]:
    skipped = max(0, layout.first_line - number)
    lines, number = lines[skipped:], number + skipped
    rows = split_lines(lines, layout.separator)
    offsets, cells = rows.offsets.to_numpy(), pa.concat_arrays([rows.flatten(), pa.array([""])])
    sizes = np.diff(offsets)
    filled = pc.binary_length(cells).to_numpy() > 0
    filled_before = np.concatenate([[0], np.cumsum(filled, dtype=np.int32)])

    def places(column: int) -> np.ndarray:
        return np.where(sizes > column, offsets[:-1] + column, len(cells) - 1)

    columns = [cells.take(places(column)) for column in layout.columns]
    has = [filled[places(column)] for column in layout.columns]
    surplus = (
        filled_before[offsets[1:]]
        > filled_before[np.minimum(offsets[:-1] + layout.width, offsets[1:])]
    )
    if layout.by_position:
        surplus |= filled_before[offsets[1:]] > filled_before[places(layout.columns[-1]) + 1]
    whole = ~surplus & has[1] & ((has[0] | has[2]) if blanks else (has[0] & has[2]))
    lead = cells.take(places(0))
    if layout.separator == " ":
        whole &= _mask(pc.not_equal(lead, "#"))
    ignored = _mask(pc.starts_with(lead, "#")) | (
        filled_before[offsets[1:]] == filled_before[offsets[:-1]]
    )

    unused = np.ones(len(cells), dtype=bool)
    for column in layout.columns:
        unused[places(column)] = False
    for cell in np.flatnonzero(unused & _mask(pc.starts_with(cells, '"'))):
        row = int(np.searchsorted(offsets, cell, side="right")) - 1
        if whole[row] and lines[row].as_py().count('"') % 2:
            raise ValueError(
                f"{where}, line {number + row}: a quote is not closed. A cell cannot span lines."
            )
    for row in np.flatnonzero(~whole & ~ignored)[:1].tolist():
        empty = " and ".join(role for role, present in zip(ROLES, has) if not present[row])
        problem = f"the {empty} {'are' if ' and ' in empty else 'is'} empty or missing"
        if surplus[row]:
            problem = (
                f"{sizes[row]} cells are too many; quote a label that holds {layout.separator!r}"
            )
        if any(line.count('"') % 2 for line in lines[max(0, row - 1) : row + 1].to_pylist()):
            problem += " (a quoted cell cannot span lines)"
        raise ValueError(f"{where}, line {number + row}: {problem}: {lines[row].as_py()[:100]!r}")

    if layout.header:  # Files joined end to end repeat it.
        repeats = [
            _mask(pc.equal(found, layout.header[at])) for found, at in zip(columns, layout.columns)
        ]
        whole &= ~np.logical_and.reduce(repeats)
    return [column.filter(whole) for column in columns]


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
