"""Any source of rows, as columns of cells. Libraries do the reading, and no column is judged."""

import ast
import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from . import delimited
from .options import ROLES, ReadOptions
from .text import check_size, content_suffix, read_text

Source: TypeAlias = str | os.PathLike | pd.DataFrame | np.ndarray | Sequence[Sequence[Any]]
MAX_LINE = 2**20
SAMPLE_ROWS = 5000
_RDF_SUFFIXES = (".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".xml", ".jsonld")
_STATEMENT = r"\s*(<[^<>\s]*>|_:\S+)\s*<[^<>\s]*>.*\.\s*(#.*)?"
_TUPLE = r"[ \t]*\[?[(\[](.*,.*?)[)\]]\]?,?[ \t]*"


@dataclass
class Cells:
    """``names`` is ``None`` where the rows may begin with a title and a header."""

    where: str
    columns: list[pa.ChunkedArray]
    names: list[str] | None = None
    unit: str = "row"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def rows(self, numbers: np.ndarray) -> list[list[str]]:
        """Returns some rows as text. In a file, each has as many cells as were written."""
        columns = [as_text(column.take(numbers)).to_pylist() for column in self.columns]
        if self.unit == "line":
            return [[cell for cell in row if cell is not None] for row in zip(*columns)]
        return [[cell or "" for cell in row] for row in zip(*columns)]

    def place(self, row: int) -> str:
        """Returns "line 7" or "row 7", counting from 1."""
        return f"{self.unit} {row + 1 + np.searchsorted(self._rows_of_line_breaks, row)}"

    @cached_property
    def _rows_of_line_breaks(self) -> np.ndarray:
        breaks = np.zeros(len(self), dtype=int)
        for column in self.columns if self.unit == "line" else ():
            breaks += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        return np.repeat(np.arange(len(self)), breaks)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A label is its cell less the spaces around it."""
    if pa.types.is_nested(column.type):
        column = _text_column(column.to_pylist())
    is_text = column.type in (pa.string(), pa.large_string())
    return pc.utf8_trim_whitespace(column if is_text else column.cast(pa.large_string()))


def _text_column(values: Iterable[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(pd.Series(values, dtype=object).astype("string"))])


def _from_rows(where: str, rows: Iterable[Sequence[Any]], **about: Any) -> Cells:
    return Cells(where, [_text_column(cells) for cells in zip_longest(*rows)], **about)


def _from_frame(where: str, frame: pd.DataFrame) -> Cells:
    columns = [
        _text_column(series)
        if series.dtype == object
        else pa.chunked_array(pa.table([series], ["x"])[0])
        for _, series in frame.items()
    ]
    unnamed = list(frame.columns) == list(range(len(columns)))
    return Cells(where, columns, None if unnamed else [str(name) for name in frame.columns])


def _from_table(where: str, table: pa.Table) -> Cells:
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return Cells(where, table.select(kept).columns, table.select(kept).column_names)


def _from_workbook(path: Path) -> Cells:
    from python_calamine import CalamineError

    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    sheets = [name for name, sheet in book.items() if not sheet.empty]
    if len(sheets) > 1:
        raise ValueError(f"{path} has the sheets {sheets}. Save the one to read as its own file.")
    return _from_frame(str(path), book[sheets[0]] if sheets else pd.DataFrame())


def _from_rdf(where: str, text: bytes, suffix: str) -> Cells:
    import pyoxigraph as rdf

    blank_nodes: dict[str, str] = {}

    def label(term: Any) -> str:
        if not isinstance(term, rdf.BlankNode):
            return term.value
        if len(term.value) < 24 or suffix == ".nt":
            return str(term)
        return blank_nodes.setdefault(term.value, f"_:unnamed{len(blank_nodes)}")  # Not at random.

    form = rdf.RdfFormat.from_extension(suffix[1:]) or rdf.RdfFormat.RDF_XML
    heads, relations, tails, literals = [], [], [], 0
    for statement in rdf.parse(io.BytesIO(text), form, lenient=True):
        if isinstance(tail := statement.object, rdf.NamedNode | rdf.BlankNode):
            heads.append(label(statement.subject))
            relations.append(statement.predicate.value)
            tails.append(label(tail))
        else:
            literals += 1
    notes = [f"{where}: skipped {literals:,} literal(s)."] if literals else []
    columns = [pa.chunked_array([cells], pa.large_string()) for cells in (heads, relations, tails)]
    return Cells(where, columns, list(ROLES), "statement", notes)


def _from_text(path: Path, options: ReadOptions) -> Cells:
    where, suffix, text = str(path), content_suffix(path), read_text(path, options.encoding)
    written = islice(re.finditer(rb"(?m)^[ \t]*\S.*", text), SAMPLE_ROWS)
    lines = [line[0].decode() for line in written]
    if not lines:
        return Cells(where, [])
    if max(map(len, lines)) > MAX_LINE and suffix not in (".json", *_RDF_SUFFIXES):
        raise ValueError(f"{path} has a line longer than the limit of {MAX_LINE >> 20} MiB.")
    body = [line for line in lines if not line.lstrip().startswith("#")] or lines

    if suffix in _RDF_SUFFIXES or re.fullmatch(_STATEMENT, body[0]):
        return _from_rdf(where, text, suffix if suffix in _RDF_SUFFIXES else ".nt")
    is_json_list = re.match(rb'\s*\[\s*\{\s*"', text)
    records = [line for line in body[:3] if re.match(r'\s*\{\s*"[^"]*"\s*:', line)]
    if records and not is_json_list:
        # Otherwise pyarrow would turn labels that look like dates into dates.
        first = json.loads(records[0])
        schema = pa.schema({key: pa.string() for key in first if isinstance(first[key], str)})
        parsing = pyarrow.json.ParseOptions(explicit_schema=schema)
        return _from_table(where, pyarrow.json.read_json(io.BytesIO(text), None, parsing))
    if suffix == ".json" or is_json_list:
        return _from_frame(where, pd.DataFrame(json.loads(text), dtype=object))
    if options.separator is None and all(re.fullmatch(_TUPLE, line) for line in body):
        text = re.sub(f"(?m)^{_TUPLE}$".encode(), rb"\1", text)
        if re.match(r"""\W*['"]""", body[0]):
            rows = (ast.literal_eval(f"[{line.decode()}\n]") for line in text.splitlines())
            return _from_rows(where, rows)
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    return Cells(where, delimited.cut(where, text, lines, options), unit="line")


def _from_file(path: Path, options: ReadOptions) -> Cells:
    check_size(path, path.stat().st_size)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_table(str(path), pyarrow.parquet.ParquetFile(path).read())
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return _from_workbook(path)
        return _from_text(path, options)
    except (pa.ArrowInvalid, SyntaxError, csv.Error, json.JSONDecodeError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def read_cells(source: Source, options: ReadOptions) -> Cells:
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser(), options)
    if isinstance(source, pd.DataFrame):
        return _from_frame("The DataFrame", source)
    if hasattr(source, "mapped_triples"):  # PyKEEN's TriplesFactory, which may have labels.
        triples = getattr(source, "triples", source.mapped_triples)
        return _from_frame("The factory", pd.DataFrame(np.asarray(triples), columns=list(ROLES)))
    if getattr(source, "ndim", None) == 2:
        return _from_frame("The array", pd.DataFrame(np.asarray(source)))
    rows = list(source) if isinstance(source, Iterable) else [source]
    if all(isinstance(row, dict) for row in rows):
        return _from_frame("The list", pd.DataFrame(rows, dtype=object))
    if not all(isinstance(row, tuple | list | np.ndarray) for row in rows):
        raise ValueError("Give a path, a DataFrame, an array or a list of triples.")
    return _from_rows("The list", rows)
