"""Embeddings and tables, written for other programs."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from ..files import write_new
from ..ranking import Predictor
from ..ranking.explanation import WORDED_COLUMNS

TABLE_FORMATS = (".tsv", ".csv", ".parquet")
# NumPy pads every label to the longest, so one long label makes a large array.
MAX_LABEL_BYTES = 2**32
_CHUNK_BYTES = 2**22
_FORMULA = r"^('*\s*[=+\-@])"


def write_table(frame: pd.DataFrame, path: Path, overwrite: bool) -> None:
    """Parquet holds labels exactly. In text, an apostrophe stops a spreadsheet running ``=1+1``."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_FORMATS:
        raise ValueError(f"Cannot write a table as {path.name!r}: use {', '.join(TABLE_FORMATS)}.")
    if suffix == ".parquet":
        write_new(path, partial(frame.to_parquet, index=False, use_dictionary=False), overwrite)
        return
    for column, as_lines in WORDED_COLUMNS.items():
        if column in frame:
            frame = frame.assign(**{column: [" | ".join(as_lines(x)) for x in frame[column]]})
    guarded = {
        name: frame[name].astype(str).str.replace(_FORMULA, r"'\1", regex=True)
        for name, kind in frame.dtypes.items()
        if not pd.api.types.is_numeric_dtype(kind)
    }
    table = pa.Table.from_pandas(frame.assign(**guarded), preserve_index=False)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    write_new(path, lambda file: pyarrow.csv.write_csv(table, file, options), overwrite)


def _write_npz(texts: pd.DataFrame, arrays: dict[str, np.ndarray], path: Path) -> None:
    with open(path, "wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    for column in texts:
        _append_labels(path, f"{column}s", texts[column].tolist())


def _append_labels(path: Path, name: str, labels: list[str]) -> None:
    """Compresses the labels a chunk at a time, so that their padding takes no memory or disk."""
    dtype = np.dtype((np.str_, max(1, *map(len, labels))))
    if len(labels) * dtype.itemsize > MAX_LABEL_BYTES:
        raise ValueError(
            "These labels are too long for NumPy, which pads them. Export as .parquet."
        )
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive,
        archive.open(f"{name}.npy", "w", force_zip64=True) as stream,
    ):
        header = {"descr": dtype.str, "fortran_order": False, "shape": (len(labels),)}
        np.lib.format.write_array_header_1_0(stream, header)
        step = max(1, _CHUNK_BYTES // dtype.itemsize)
        for start in range(0, len(labels), step):
            stream.write(np.array(labels[start : start + step], dtype).tobytes())


def write_embeddings(run: Predictor, path: Path, relations: bool, overwrite: bool) -> None:
    if path.suffix.lower() not in (".npz", *TABLE_FORMATS):
        raise ValueError(f"Cannot export as {path.name!r}: use .npz, {', '.join(TABLE_FORMATS)}.")
    graph, extras = run.graph, {}
    with run.scoring() as scorer:
        model = scorer.embedding_model()
        vectors = model.relation_embeddings() if relations else model.entity_embeddings()
        values = vectors.detach().to("cpu", torch.float32).numpy()
    if relations:
        labels = pd.DataFrame({"label": graph.relations * (len(values) // graph.num_relations)})
        extras["inverse"] = np.arange(len(labels)) >= graph.num_relations
    else:
        labels = graph.entity_frame(range(graph.num_nodes))
    if (curvature := model.ball_curvature()) is not None:
        extras["curvature"] = np.array(curvature)

    if path.suffix.lower() == ".npz":
        write_new(path, partial(_write_npz, labels, {"embeddings": values, **extras}), overwrite)
        return
    parts = model.coordinate_names
    names = [f"{part}{i}" for part in parts for i in range(values.shape[1] // len(parts))]
    about = {name: np.broadcast_to(value, len(labels)) for name, value in extras.items()}
    columns = (
        labels.assign(**about),
        pd.DataFrame(values, columns=names, copy=False),
    )
    write_table(pd.concat(columns, axis=1), path, overwrite)
