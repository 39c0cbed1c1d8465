"""Embeddings and tables, written for other programs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from ..nn import Blend, CoPE, poincare
from ..nn.adapters import GeneralModel
from ..nn.classic import ClassicModel
from ..ranking import Predictor
from . import storage

TABLE_FORMATS = (".tsv", ".csv", ".parquet")


def write_new(path: Path, write: Callable[[Path], object], overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    storage.replace(path, write)


def write_table(frame: pd.DataFrame, path: Path, overwrite: bool) -> None:
    """Parquet holds labels exactly. In TSV and CSV, an apostrophe keeps a spreadsheet from running ``=1+1``."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_FORMATS:
        raise ValueError(f"Cannot write a table as {path.name!r}: use {', '.join(TABLE_FORMATS)}.")
    if suffix == ".parquet":
        write_new(path, lambda file: frame.to_parquet(file, index=False, use_dictionary=False), overwrite)
        return
    labels = [name for name, kind in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    guarded = {name: frame[name].astype(str).str.replace(r"^('*\s*[=+\-@])", r"'\1", regex=True) for name in labels}
    table = pa.Table.from_pandas(frame.assign(**guarded), preserve_index=False)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    write_new(path, lambda file: pyarrow.csv.write_csv(table, file, options), overwrite)


def write_embeddings(run: Predictor, path: Path, relations: bool, overwrite: bool) -> None:
    if path.suffix.lower() not in (".npz", *TABLE_FORMATS):
        raise ValueError(f"Cannot export as {path.name!r}: use .npz, {', '.join(TABLE_FORMATS)}.")
    with run.frozen() as scorer:
        model = scorer.embedding_part() if isinstance(scorer, Blend) else scorer
        labels, vectors = run.graph.entities, model.entity_embeddings()
        extras: dict[str, Any] = {}
        if relations:
            table = (model.model if isinstance(model, GeneralModel) else model).rel_emb.weight
            vectors = model.every_relation() if isinstance(model, ClassicModel) else table
            labels = run.graph.relations * (len(vectors) // run.graph.num_relations)
            extras["inverse"] = np.arange(len(labels)) >= run.graph.num_relations
        if isinstance(model, CoPE):
            extras["curvature"] = np.array(curvature := float(model.curvature))
            if relations:
                vectors = poincare.exp0(vectors * curvature**0.5) / curvature**0.5
        values = vectors.detach().to("cpu", torch.float32).numpy()

    if path.suffix.lower() == ".npz":

        def write(file: Path) -> None:
            with open(file, "wb") as stream:
                np.savez(stream, labels=np.array(labels), embeddings=values, **extras)

        write_new(path, write, overwrite)
        return
    parts = ("re", "im") if hasattr(model, "node_emb_im") else ("x",)
    names = [f"{part}{i}" for part in parts for i in range(values.shape[1] // len(parts))]
    about = pd.DataFrame({"label": labels, **{name: np.broadcast_to(x, len(labels)) for name, x in extras.items()}})
    write_table(pd.concat([about, pd.DataFrame(values, columns=names, copy=False)], axis=1), path, overwrite)
