"""Reads the vectors that entities start from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...files import as_path
from ..labels import Labels
from .cells import as_text, read_cells
from .options import ReadOptions

Vectors: TypeAlias = str | os.PathLike | pd.DataFrame | Mapping[str, Any]
# What an export has beside the coordinates.
_NOT_COORDINATES = ("name", "type", "curvature")


def _from_frame(frame: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The labels are the index, unless that only counts rows and a column of labels comes first."""
    frame = frame.drop(columns=[name for name in frame.columns[1:] if name in _NOT_COORDINATES])
    if frame.shape[1] and not pd.api.types.is_float_dtype(frame.iloc[:, 0]):
        is_text = not pd.api.types.is_numeric_dtype(frame.iloc[:, 0])
        if is_text or frame.index.equals(pd.RangeIndex(len(frame))):
            return frame.iloc[:, 0].astype(str).tolist(), frame.iloc[:, 1:].to_numpy()
    return frame.index.astype(str).tolist(), frame.to_numpy()


def _read_table(path: Path, entities: Labels) -> pd.DataFrame:
    if path.suffix.lower() == ".parquet":
        return pd.read_parquet(path)
    cells = read_cells(path, ReadOptions())
    frame = pd.DataFrame({i: as_text(column).to_pandas() for i, column in enumerate(cells.columns)})
    if cells.names is not None or frame.empty:
        return frame.set_axis(cells.names or frame.columns, axis=1)
    frame = frame.replace("", None).dropna(how="all").dropna(axis=1, how="all")
    # A first row that is no entity's vector names the columns, or as in word2vec counts them.
    first = frame.iloc[0]
    if first.isna().any() or not entities.matches(str(first.iloc[0])):
        return frame[1:].set_axis(first.tolist(), axis=1)
    return frame


def _labels_and_values(source: Vectors, entities: Labels) -> tuple[list[str], np.ndarray]:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if isinstance(source, Mapping):
        return list(map(str, source)), np.array([np.asarray(row) for row in source.values()])
    if not isinstance(source, str | os.PathLike):
        raise TypeError("`entity_vectors` takes a file, a DataFrame or a dict, to match by label.")
    if as_path(source).suffix.lower() != ".npz":
        return _from_frame(_read_table(as_path(source), entities))
    with np.load(as_path(source), allow_pickle=False) as arrays:
        if not {"labels", "embeddings"} <= set(arrays):
            raise ValueError(f"{source} must hold the arrays labels and embeddings.")
        return arrays["labels"].astype(str).tolist(), arrays["embeddings"]


def read_entity_vectors(source: Vectors, entities: Labels) -> Tensor:
    """Returns ``[N, d]``, with NaN for an entity that has no vector."""
    labels, values = _labels_and_values(source, entities)
    index = entities.find(labels)
    if not (index >= 0).any():
        example = entities.labels[0]
        raise ValueError(f"`entity_vectors` has none of the graph's entities, such as {example!r}.")
    try:
        rows = torch.from_numpy(values[(index >= 0).numpy()].astype(np.float32))
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"`entity_vectors` must have a label and then numbers: {error}") from None
    index = index[index >= 0]
    if rows.dim() != 2 or not rows.size(1):
        raise ValueError("`entity_vectors` must have a row of numbers for each label.")

    vectors = rows.new_full((len(entities.labels), rows.size(1)), torch.nan)
    vectors[index] = rows
    problems = {
        "a missing or infinite number": ~rows.isfinite().all(1),
        "two different vectors": (vectors[index] != rows).any(1),
    }
    for problem, has_it in problems.items():
        if has_it.any():
            label = entities.labels[int(index[has_it][0])]
            raise ValueError(f"`entity_vectors` has {problem} for {label!r}.")
    return vectors
