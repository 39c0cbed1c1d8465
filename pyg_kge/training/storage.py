"""The run folder's files. Each is replaced whole or not at all, and none is a pickle."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .. import __version__
from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from .settings import Plan

FORMAT = 1
PLAN, LABELS, GRAPH = "run.json", "labels.json", "graph.safetensors"
WEIGHTS, CHECKPOINT = "model.safetensors", "checkpoint.safetensors"
HISTORY, METRICS = "history.jsonl", "metrics.json"
# The plan is written last and removed first: with it, the folder is a run.
FILES = (PLAN, LABELS, GRAPH, WEIGHTS, CHECKPOINT, HISTORY, METRICS)
PARTIAL = ".partial"


def replace(path: Path, write: Callable[[Path], object]) -> None:
    """Writes beside ``path`` and renames, so that a kill or a full disk leaves the old file."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        write(partial)
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        raise OSError(f"Could not write {path}: {error}. What was saved before is intact.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    replace(path, lambda partial: partial.write_text(text, encoding="utf-8"))


def damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"The run is damaged: {path} cannot be read ({cause}).")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise damaged(path, error) from None


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            total = zlib.crc32(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], about: object = None) -> None:
    own, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # Tied weights are saved twice, since safetensors refuses shared memory.
        own[name] = tensor.clone() if tensor.untyped_storage().data_ptr() in seen else tensor
        seen.add(tensor.untyped_storage().data_ptr())
    metadata = {"crc32": str(checksum(own)), "about": json.dumps(about)}
    replace(path, lambda partial: save_file(own, partial, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with torch.device("cpu"), safe_open(path, "pt") as file:
            tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
        if str(checksum(tensors)) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        return tensors, json.loads(metadata["about"])
    except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from None


def write_plan(folder: Path, plan: Plan) -> None:
    versions = {"pyg_kge": __version__, **{name: version(name) for name in ("torch", "torch_geometric")}}
    write_text(folder / PLAN, json.dumps({"format": FORMAT, **asdict(plan), "versions": versions}, indent=2))


def read_plan(folder: Path) -> Plan:
    if not (folder / PLAN).is_file():
        raise FileNotFoundError(f"{folder} is not a run: it has no {PLAN}.")
    saved = read_json(folder / PLAN)
    try:
        if (found := saved.pop("format")) == FORMAT:
            del saved["versions"]
            return Plan.from_dict(saved)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(folder / PLAN, repr(error)) from None
    raise ValueError(
        f"{folder} has run format {found}, newer than the {FORMAT} that this version reads. Upgrade pyg_kge."
    )


def write_graph(folder: Path, graph: KnowledgeGraph) -> None:
    labels = {
        name: getattr(graph, name) for name in ("entities", "relations", "name", "duplicates", "notes", "retired")
    }
    text = json.dumps(labels, ensure_ascii=False)
    write_text(folder / LABELS, text)
    triples = {split: torch.stack([index.int() for index in graph.triples(split)]) for split in SPLITS}
    write_tensors(folder / GRAPH, triples, {"labels_crc32": zlib.crc32(text.encode())})


def read_graph(folder: Path) -> KnowledgeGraph:
    labels, (tensors, about) = read_json(folder / LABELS), read_tensors(folder / GRAPH)
    if zlib.crc32((folder / LABELS).read_bytes()) != about["labels_crc32"]:
        raise damaged(folder / LABELS, "its checksum does not match")
    splits = {name: (h.long(), r.long(), t.long()) for name, (h, r, t) in tensors.items()}
    graph = KnowledgeGraph.from_triples(labels.pop("entities"), labels.pop("relations"), splits)
    vars(graph).update(labels)
    return graph


def write_history(folder: Path, history: list[dict[str, Any]]) -> None:
    write_text(folder / HISTORY, "".join(json.dumps(line) + "\n" for line in history))


def append_history(folder: Path, line: dict[str, Any]) -> None:
    with open(folder / HISTORY, "a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def read_history(folder: Path) -> list[dict[str, Any]]:
    try:
        # A kill can leave the last line unfinished.
        return [json.loads(line) for line in (folder / HISTORY).read_bytes().split(b"\n")[:-1]]
    except (FileNotFoundError, ValueError) as error:
        raise damaged(folder / HISTORY, error) from None
