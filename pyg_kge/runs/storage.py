"""The run format. Each file carries the run's id, so that one from another run is refused."""

import json
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import __version__
from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..files import write_text
from ..recipes.blend import PARTS_BEFORE_FORMAT_3
from ..recipes.registry import BLEND
from ..recipes.settings import Plan
from ..training.progress import Checkpoint, Progress
from .folder import CHECKPOINT, GRAPH, HISTORY, LABELS, METRICS, PLAN, WEIGHTS, is_run, locate
from .tensor_files import damaged, prefixed, read_tensors, under, write_tensors

FORMAT = 3
_GRAPH_FIELDS = (
    "entities",
    "relations",
    "name",
    "duplicates",
    "notes",
    "retired",
    "names",
    "types",
)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError) as error:
        raise damaged(path, error) from None


def _upgrade_format_1(plan: Plan) -> None:
    """Its files have no run id, and its graph models never hid twins."""
    for one in (plan, *plan.parts):
        if "hide_pairs" in one.arguments:
            one.arguments["hide_twins"] = False


class SavedRun:
    """One run's files."""

    def __init__(self, folder: Path, run_id: str | None) -> None:
        self.folder, self.run_id = folder, run_id
        self._kept_epochs_written: list[int] = []

    @classmethod
    def create(cls, folder: Path) -> "SavedRun":
        return cls(folder, uuid.uuid4().hex[:16])

    @classmethod
    def open(cls, folder: Path) -> tuple["SavedRun", Plan]:
        if not is_run(folder):
            raise FileNotFoundError(f"{folder} is not a run: it has no {PLAN}.")
        path = locate(folder, PLAN)
        saved = _read_json(path)
        found = saved.pop("format", None)
        if isinstance(found, int) and found > FORMAT:
            raise ValueError(
                f"{folder} has run format {found}, newer than the {FORMAT} that this version "
                "reads. Upgrade pyg_kge."
            )
        try:
            run_id = None if found == 1 else saved.pop("run_id")
            del saved["versions"]
            plan = Plan.from_dict(saved)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(path, repr(error)) from None
        if found == 1:
            _upgrade_format_1(plan)
        if found in (1, 2) and plan.model == BLEND and not plan.parts:
            plan.parts_to_train = PARTS_BEFORE_FORMAT_3
        return cls(folder, run_id), plan

    def path(self, name: str) -> Path:
        return locate(self.folder, name)

    def _stamped(self, record: dict[str, Any]) -> dict[str, Any]:
        return record | {"run_id": self.run_id} if self.run_id else record

    def _check_id(self, name: str, run_id: str | None) -> None:
        if run_id != self.run_id:
            raise ValueError(f"{self.path(name)} belongs to another run than {self.path(PLAN)}.")

    def _read_tensors(self, name: str) -> tuple[dict[str, Tensor], Any]:
        tensors, about, run_id = read_tensors(self.path(name))
        self._check_id(name, run_id)
        return tensors, about

    def write_plan(self, plan: Plan) -> None:
        versions = {"pyg_kge": __version__}
        versions |= {name: version(name) for name in ("torch", "torch_geometric")}
        record = {"format": FORMAT, "run_id": self.run_id, **plan.to_dict(), "versions": versions}
        write_text(self.path(PLAN), json.dumps(record, indent=2))

    def write_graph(self, graph: KnowledgeGraph) -> None:
        text = json.dumps(
            {name: getattr(graph, name) for name in _GRAPH_FIELDS}, ensure_ascii=False
        )
        write_text(self.path(LABELS), text)
        triples = {name: torch.stack([x.int() for x in graph.triples(name)]) for name in SPLITS}
        about = {"labels_crc32": zlib.crc32(text.encode())}
        vectors = {} if graph.vectors is None else {"vectors": graph.vectors}
        write_tensors(self.path(GRAPH), triples | vectors, about, self.run_id)

    def read_graph(self) -> KnowledgeGraph:
        labels, (tensors, about) = _read_json(self.path(LABELS)), self._read_tensors(GRAPH)
        if zlib.crc32(self.path(LABELS).read_bytes()) != about["labels_crc32"]:
            raise damaged(self.path(LABELS), "its checksum does not match")
        vectors = tensors.pop("vectors", None)
        splits = {name: (h.long(), r.long(), t.long()) for name, (h, r, t) in tensors.items()}
        graph = KnowledgeGraph.from_triples(labels["entities"], labels["relations"], splits)
        graph.name, graph.duplicates = labels["name"], labels["duplicates"]
        graph.notes, graph.retired = labels["notes"], labels["retired"]
        # These three are from format 3.
        graph.names, graph.types, graph.vectors = labels.get("names"), labels.get("types"), vectors
        return graph

    def write_weights(
        self, weights: Mapping[str, Tensor], probe: list[float] | None = None
    ) -> None:
        write_tensors(self.path(WEIGHTS), weights, probe, self.run_id)

    def read_weights(self) -> tuple[dict[str, Tensor], list[float] | None]:
        """Returns the weights, and the scores that they gave to a few triples, if recorded."""
        return self._read_tensors(WEIGHTS)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Also writes the best weights so far, so that the unfinished run can be loaded."""
        tensors = prefixed("model.", checkpoint.model) | prefixed("best.", checkpoint.best)
        tensors |= prefixed("optimizer.", checkpoint.optimizer)
        write_tensors(self.path(CHECKPOINT), tensors, asdict(checkpoint.progress), self.run_id)
        if checkpoint.progress.kept_epochs != self._kept_epochs_written:
            self.write_weights(checkpoint.best)
            self._kept_epochs_written = checkpoint.progress.kept_epochs

    def read_checkpoint(self) -> Checkpoint:
        tensors, progress = self._read_tensors(CHECKPOINT)
        groups = (under(prefix, tensors) for prefix in ("model.", "best.", "optimizer."))
        return Checkpoint(Progress(**progress), *groups)

    def write_history(self, history: list[dict[str, Any]]) -> None:
        lines = (json.dumps(self._stamped(line)) + "\n" for line in history)
        write_text(self.path(HISTORY), "".join(lines))

    def append_history(self, line: dict[str, Any]) -> None:
        with open(self.path(HISTORY), "a", encoding="utf-8") as file:
            file.write(json.dumps(self._stamped(line)) + "\n")

    def read_history(self) -> list[dict[str, Any]]:
        try:
            # A kill can leave the last line unfinished.
            *lines, _ = self.path(HISTORY).read_bytes().split(b"\n")
            history = [json.loads(line) for line in lines]
        except (FileNotFoundError, ValueError) as error:
            raise damaged(self.path(HISTORY), error) from None
        for line in history:
            self._check_id(HISTORY, line.pop("run_id", None))
        return history

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_text(self.path(METRICS), json.dumps(self._stamped(metrics), indent=2))

    def read_metrics(self) -> dict[str, Any] | None:
        if not self.path(METRICS).exists():
            return None
        metrics = _read_json(self.path(METRICS))
        self._check_id(METRICS, metrics.pop("run_id", None))
        return metrics
