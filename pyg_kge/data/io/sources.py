"""Turns one source, a folder or a source for each split into indexed triples, judged together."""

import os
import unicodedata
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ..triples import Triples, concatenate, select
from . import folders
from .cells import Source
from .options import ReadOptions, known_columns
from .reading import LabelledTriples, read_triples

_SPLIT_NAMES = {
    "train": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
}
_NAMED_FILES = 8


class Indexed(NamedTuple):
    entities: list[str]
    relations: list[str]
    splits: dict[str, Triples]  # Those present, with their rows in order.
    notes: list[str]


def _read_folder(folder: Path, options: ReadOptions) -> list[tuple[str, LabelledTriples]]:
    files = [(split, file) for split, own in folders.split_files(folder).items() for file in own]
    parts = [read_triples(file, folders.options_for(file, options), True) for _, file in files]
    # Cutting one table into pieces leaves its header on one of them.
    headed = next((part for part in parts if part.table.header and len(part.rows)), None)
    for number, part in enumerate(parts):
        if headed and not part.table.header and part.columns != headed.columns:
            like_it = replace(options, columns=[column + 1 for column in headed.columns])
            parts[number] = read_triples(files[number][1], like_it, True)

    folder = files[0][1].parent
    used = [file for _, file in files] + folders.give_names(folder, parts, options.encoding)
    if rest := sorted(f.name for f in folder.iterdir() if f not in used and f.name[0] != "."):
        more = f" and {len(rest) - _NAMED_FILES:,} more" if rest[_NAMED_FILES:] else ""
        parts[0].notes.append(f"{folder}: not read: {', '.join(rest[:_NAMED_FILES])}{more}.")
    return [(split, part) for (split, _), part in zip(files, parts)]


def _one_spelling(labels: pa.Array) -> np.ndarray:
    """Unicode spells "é" in two ways. Where both occur, points each label to the composed one."""
    spelling = np.arange(len(labels))
    accented = np.flatnonzero(~pc.string_is_ascii(labels).to_numpy(zero_copy_only=False))
    position = dict(zip(labels.take(accented).to_pylist(), accented))
    for label, own in position.items():
        spelling[own] = position.get(unicodedata.normalize("NFC", label), own)
    return spelling


def _number(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.cast(pa.large_string()).dictionary_encode().combine_chunks()


def _encode(columns: list[pa.ChunkedArray]) -> tuple[list[str], list[Tensor]]:
    """Returns the sorted labels, and each column as indices into them."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Hashing is half of a large file's time.
        numbered = list(pool.map(_number, columns))
    joined = pa.concat_arrays([column.dictionary for column in numbered]).dictionary_encode()
    labels = joined.dictionary
    spelling = _one_spelling(labels)
    order = pc.sort_indices(labels).to_numpy()
    order = order[spelling[order] == order]
    place = np.empty(len(labels), dtype=np.int64)
    place[order] = np.arange(len(order))

    ends = np.cumsum([len(column.dictionary) for column in numbered])
    places = np.split(place[spelling][joined.indices.to_numpy()], ends)
    indices = [own[column.indices.to_numpy()] for own, column in zip(places, numbered)]
    return labels.take(order).to_pylist(), list(map(torch.from_numpy, indices))


def _check_first_row(part: LabelledTriples, triples: list[Triples], relations: list[str]) -> None:
    """Judges the first source's first row by the rest. The others may begin with it too."""
    names = part.table.cells.names
    if names and known_columns(names) == [None] * 3 and names[part.columns[1]] in relations:
        raise ValueError(
            f"{part.where}: its column names look like a triple: {names[:12]}. Load it with "
            "header=None, or pass `header=True` if they are names."
        )
    if part.table.header or len(triples[0][0]) < 1:
        return
    rest = [select(own, slice(1, None)) for own in triples]
    head, rel, tail = select(triples[0], slice(1))
    for heads, rels, tails in rest:
        if len(part.columns) == 3 and (rels == rel).any():
            return
        if any((column == end).any() for column in (heads, tails) for end in (head, tail)):
            return
    heads, rels, tails = concatenate(*rest)
    if len(rels) < 4:
        return
    if any((x.bincount() == 1).sum() <= len(x) / 10 for x in (heads, rels, tails)):
        row = part.table.cells.rows(part.rows[:1])[0]
        raise ValueError(
            f"{part.where}: {part.place(0)} may be a header: {row}. Its labels occur nowhere else, "
            "while others recur often. Pass `header=True` or `header=False`."
        )


def read_source(source: Source | Mapping[str, Source], options: ReadOptions) -> Indexed:
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        found = _read_folder(Path(source).expanduser(), options)
    else:
        given = source if isinstance(source, Mapping) else {"train": source}
        if "train" not in given or not given.keys() <= _SPLIT_NAMES.keys():
            raise ValueError(f"The splits are train, valid and test, not {list(given)[:12]}.")
        names = [name for name in _SPLIT_NAMES if name in given]
        found = [(_SPLIT_NAMES[name], read_triples(given[name], options, True)) for name in names]
    parts = [part for _, part in found]
    if not any(len(part.rows) for split, part in found if split == "train"):
        raise ValueError(f"{parts[0].where} has no triples.")

    entities, ends = _encode([part.labels[position] for part in parts for position in (0, 2)])
    relations, rels = _encode([part.labels[1] for part in parts])
    triples = list(zip(ends[::2], rels, ends[1::2]))
    if options.header is None:
        _check_first_row(parts[0], triples, relations)
    splits: dict[str, Triples] = {}
    for (split, _), own in zip(found, triples):
        splits[split] = concatenate(splits[split], own) if split in splits else own
    return Indexed(entities, relations, splits, [note for part in parts for note in part.notes])
