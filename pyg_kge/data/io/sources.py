"""Turns a file, a folder or a DataFrame into indexed triples, judging its files together."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ..triples import Triples, concatenate, select
from .layout import ReadOptions
from .reading import LabelledTriples, read_triples

STEMS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test",),
}


def _split_files(folder: Path) -> dict[str, Path]:
    found = {}
    for split, stems in STEMS.items():
        files = sorted(
            f for f in folder.iterdir() if f.is_file() and f.name.lower().split(".")[0] in stems
        )
        if len(files) > 1:
            raise ValueError(
                f"{folder} has two {split} files: {files[0].name} and {files[1].name}."
            )
        if files:
            found[split] = files[0]
    if "train" in found:
        return found
    if (folder / "raw").is_dir():
        return _split_files(folder / "raw")
    raise FileNotFoundError(
        f"{folder} has no train file. Expected train.*, and optionally valid.* and test.*."
    )


def _read_all(source: Path | pd.DataFrame, options: ReadOptions) -> dict[str, LabelledTriples]:
    if isinstance(source, pd.DataFrame) or not source.is_dir():
        return {"train": read_triples(source, options)}
    files = _split_files(source)
    parts = {split: read_triples(file, options) for split, file in files.items()}
    # Cutting one table into pieces leaves its header on one of them.
    layouts = [part.layout for part in parts.values() if part.layout]
    headed = next((layout for layout in layouts if layout.header), None)
    for split, part in parts.items():
        own = part.layout
        if headed and own and own.by_position and not own.header and own.columns != headed.columns:
            columns = [place + 1 for place in headed.columns]
            parts[split] = read_triples(files[split], replace(options, columns=columns))
    return parts


def _encode(columns: list[pa.ChunkedArray]) -> tuple[list[str], list[Tensor]]:
    """Returns the sorted labels, and each column as indices into them."""
    chunks = [chunk.cast(pa.large_string()) for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks, pa.large_string()).dictionary_encode()
    labels = encoded.chunks[0].dictionary
    order = pc.sort_indices(labels).to_numpy()
    place = np.empty(len(order), dtype=np.int64)
    place[order] = np.arange(len(order))
    index = place[np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])]
    return labels.take(order).to_pylist(), list(
        torch.from_numpy(index).split([len(c) for c in columns])
    )


def _refuse_doubtful_header(part: LabelledTriples, triples: dict[str, Triples]) -> None:
    """Judges the training file's first row by the rest. The other files may begin with it too."""
    rest = concatenate(*(select(own, slice(1, None)) for own in triples.values()))
    if not part.layout or part.layout.header or len(rest[0]) < 4:
        return
    head, rel, tail = select(triples["train"], slice(1))
    seen = (rest[1] == rel).any() or any(
        (rest[i] == end).any() for i in (0, 2) for end in (head, tail)
    )
    if not seen and any((column.bincount() == 1).sum() <= len(column) / 10 for column in rest):
        row = list(part.table.slice(0, 1).to_pylist()[0].values())
        raise ValueError(
            f"{part.where}: line {part.layout.first_line} may be a header: {row}. "
            "Its relation occurs "
            "nowhere else, while other labels recur often. Pass `header=True` or `header=False`."
        )


def _refuse_doubtful_order(part: LabelledTriples) -> None:
    if not part.layout or not part.layout.by_position:
        return
    head, middle, tail = (pc.unique(column) for column in part.table.slice(0, 100_000).columns)
    first, second, third = (place + 1 for place in part.layout.columns)
    for few, other, order in (
        (tail, head, (first, third, second)),
        (head, tail, (second, first, third)),
    ):
        shared = pc.is_in(middle, other).true_count > len(middle) / 10
        if len(middle) > (4 if shared else 50) * len(few):
            raise ValueError(
                f"{part.where}: column {second} has {len(middle):,} different labels "
                f"and column {order[1]} has "
                f"{len(few):,}, so the relation may not be in the middle. Pass "
                f"`columns='{','.join(map(str, order))}'`, or "
                f"`columns='{first},{second},{third}'` if it is."
            )


def read_source(
    source: Path | pd.DataFrame, options: ReadOptions
) -> tuple[list[str], list[str], dict[str, Triples], list[str]]:
    """Returns the entities, the relations, the triples of each split present, and notes."""
    parts = _read_all(source, options)
    if not len(parts["train"].table):
        raise ValueError(f"{parts['train'].where} has no triples.")
    tables = [part.table for part in parts.values()]
    entities, ends = _encode([table[role] for table in tables for role in ("head", "tail")])
    relations, rels = _encode([table["relation"] for table in tables])
    triples = dict(zip(parts, zip(ends[::2], rels, ends[1::2])))
    if options.header is None:
        _refuse_doubtful_header(parts["train"], triples)
    _refuse_doubtful_order(parts["train"])
    return entities, relations, triples, [note for part in parts.values() for note in part.notes]
