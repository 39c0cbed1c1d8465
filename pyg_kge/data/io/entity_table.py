"""Reads the entities' names and types."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .cells import Cells, Source, as_text, read_cells
from .delimited import TITLE_ROWS
from .options import ReadOptions, find_name, plain

_IDS = ("id", "entity_id", "node_id", "identifier", "entity", "node")
_NAMES = ("name", "entity_name", "node_name", "display_name", "title")
_TYPES = ("type", "entity_type", "node_type", "kind", "category", "class")


class EntityTable(NamedTuple):
    """By index. An entity that the table lacks has its id as its name, and the type ``""``."""

    names: list[str] | None
    types: list[str] | None
    notes: list[str]


def _find_header(cells: Cells, entities: pd.Index) -> tuple[list[str], int]:
    """Returns the columns' names, which may be empty, and the first row after them."""
    if cells.names is not None:
        return [plain(name) for name in cells.names], 0
    for number, row in enumerate(cells.rows(np.arange(min(len(cells), TITLE_ROWS)))):
        names = [plain(cell) for cell in row]
        if len(set(names) & {*_IDS, *_NAMES, *_TYPES, "label"}) > entities.isin(row).any():
            return names, number + 1
    return [], 0


def _choose_columns(where: str, rows: pd.DataFrame, names: list[str]) -> dict[str, int]:
    """Takes the rows of the graph's entities, without their ids."""
    named = {"names": find_name(names, _NAMES), "types": find_name(names, _TYPES)}
    columns = {role: at for role, at in named.items() if at is not None and at in rows}
    # Gephi's `label` is a name, and Neo4j's a type. The cells tell, as they do without a header.
    for column in rows:
        if rows[column].ne("").any() and (not names or names[column : column + 1] == ["label"]):
            role = "types" if 2 * rows[column].nunique() <= len(rows) else "names"
            if role in columns and not names:
                columns = {}
                break
            columns.setdefault(role, column)
    if not columns:
        raise ValueError(
            f"{where}: cannot tell names and types. Call the columns id, name and type."
        )
    return columns


def read_entity_table(source: Source, entities: list[str], options: ReadOptions) -> EntityTable:
    """The ids are in whichever column holds the most of the graph's ``entities``."""
    cells, index = read_cells(source, options), pd.Index(entities)
    names, first_row = _find_header(cells, index)
    texts = (as_text(column[first_row:]).fill_null("").to_pandas() for column in cells.columns)
    rows = pd.DataFrame(dict(enumerate(texts)))
    matches = [int(index.isin(rows[column]).sum()) for column in rows]
    if not any(matches):
        raise ValueError(
            f"{cells.where} lists none of the graph's entities, such as {entities[0]!r}."
        )
    named_id = find_name(names, _IDS)
    id_column = max(rows, key=lambda column: (matches[column], column == named_id))

    rows = rows[rows[id_column].isin(index)].set_index(id_column)
    columns = _choose_columns(cells.where, rows, names)
    rows = rows[list(columns.values())].set_axis(list(columns), axis=1)
    rows = rows[~rows.reset_index().duplicated().to_numpy()]
    if rows.index.has_duplicates:
        twice = rows.index[rows.index.duplicated()][0]
        raise ValueError(f"{cells.where} has rows for {twice!r} that differ. Keep one.")

    notes = [
        f"{cells.where}: {' and '.join(columns)} for {len(rows):,} of {len(index):,} entities."
    ]
    rows = rows.reindex(index, fill_value="")
    found = {role: rows[role].tolist() for role in columns}
    if "names" in found:
        found["names"] = [name or label for name, label in zip(found["names"], entities)]
    return EntityTable(found.get("names"), found.get("types"), notes)
