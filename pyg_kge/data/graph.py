"""A knowledge graph: labels and three splits."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from . import splitting
from .layout import ReadOptions
from .pyg import read_pyg
from .sources import read_source
from .triples import Triples, check_range, concatenate, pack, select, sorted_unique, triples_of, unpack

SPLITS = ("train", "valid", "test")
CATEGORIES = ("1-1", "1-n", "n-1", "n-n")


@dataclass(eq=False, repr=False)
class KnowledgeGraph:
    """Labelled entities and relations, with train, valid and test triples as PyG ``Data``.

    Build one with :meth:`read` or :meth:`from_pyg`, and treat it as read-only.
    """

    entities: list[str]
    relations: list[str]
    train: Data
    valid: Data
    test: Data
    name: str | None = None
    duplicates: int = 0
    notes: list[str] = field(default_factory=list)
    # Triples by label that earlier runs of a growing model trained on, and that are no longer in the graph.
    retired: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if 2 * self.num_relations * self.num_nodes**2 >= 2**63:
            raise ValueError("The graph is past the limit of 2 x relations x entities² < 2^63.")
        for split in SPLITS:
            check_range(f"The {split} split's entity", getattr(self, split).edge_index, self.num_nodes)
            check_range(f"The {split} split's relation", getattr(self, split).edge_type, self.num_relations)

    @classmethod
    def read(
        cls,
        source: str | os.PathLike | pd.DataFrame,
        *,
        columns: Sequence[str | int] | str | None = None,
        header: bool | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        holdout: Sequence[float] | None = None,
        seed: int = 0,
    ) -> KnowledgeGraph:
        """Reads a file or a DataFrame and splits it, or reads a folder of train, valid and test files.

        Args:
            columns: The names, or numbers from 1, of the head, relation and tail columns.
            header: Whether the first row names the columns, where that is in doubt.
            holdout: The validation and test shares. By default a tenth each, up to 10,000 triples.
            seed: Chooses the split.
        """
        options = ReadOptions(columns.split(",") if isinstance(columns, str) else columns, header, separator, encoding)
        entities, relations, splits, notes = read_source(
            source if isinstance(source, pd.DataFrame) else Path(source).expanduser(), options
        )
        rows = sum(len(triples[0]) for triples in splits.values())
        splits = {name: _distinct(triples, len(entities), len(relations)) for name, triples in splits.items()}
        duplicates = rows - sum(len(triples[0]) for triples in splits.values())
        graph = cls._complete(entities, relations, splits, holdout, seed)
        graph.duplicates = duplicates
        graph.notes[:0] = notes + ([f"Dropped {duplicates:,} duplicate triple(s)."] if duplicates else [])
        return graph

    @classmethod
    def from_pyg(
        cls,
        train: Data | HeteroData,
        valid: Data | HeteroData | None = None,
        test: Data | HeteroData | None = None,
        *,
        entities: Sequence[str] | None = None,
        relations: Sequence[str] | None = None,
        holdout: Sequence[float] | None = None,
        seed: int = 0,
    ) -> KnowledgeGraph:
        """Takes one PyG object a split, or a single one, which is split by its edge masks or as a file is."""
        given = {name: data for name, data in zip(SPLITS, (train, valid, test)) if data is not None}
        numbered_entities, numbered_relations, splits = read_pyg(given)
        labels = [
            list(map(str, fallback if own is None else own))
            for own, fallback in ((entities, numbered_entities), (relations, numbered_relations))
        ]
        if any(len(set(some)) < len(some) for some in labels):
            raise ValueError("Two entities, or two relations, have the same label.")
        cls.from_triples(labels[0], labels[1], splits)  # Checks the indices before splitting relies on them.
        if len(splits) == 1:
            splits["train"] = _distinct(splits["train"], *map(len, labels))
        return cls._complete(labels[0], labels[1], splits, holdout, seed)

    @classmethod
    def from_triples(cls, entities: list[str], relations: list[str], splits: dict[str, Triples]) -> KnowledgeGraph:
        """Wraps indexed triples as they are. A split that is not given is empty."""
        empty = select(splits["train"], slice(0))
        train, valid, test = (
            Data(edge_index=torch.stack([head, tail]), edge_type=rel.clone(), num_nodes=len(entities))
            for head, rel, tail in (splits.get(name, empty) for name in SPLITS)
        )
        return cls(entities, relations, train, valid, test)

    @classmethod
    def _complete(
        cls,
        entities: list[str],
        relations: list[str],
        splits: dict[str, Triples],
        holdout: Sequence[float] | None,
        seed: int,
    ) -> KnowledgeGraph:
        """Holds out what the source left open: both splits, or validation beside a given test split."""
        notes: list[str] = []
        if "valid" not in splits:
            num_valid, num_test = splitting.held_out_sizes(len(splits["train"][0]), holdout)
            sizes = (num_valid, 0 if "test" in splits else num_test)
            train, valid, test, notes = splitting.split(splits["train"], entities, relations, sizes, seed)
            splits = {"test": test, **splits, "train": train, "valid": valid}
        elif holdout is not None:
            raise ValueError("--holdout does not apply: this graph comes with its own splits.")
        graph = cls.from_triples(entities, relations, splits)
        graph.notes = notes
        return graph

    @property
    def num_nodes(self) -> int:
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        return len(self.relations)

    def triples(self, *splits: str) -> Triples:
        """Returns ``(head, relation, tail)`` indices of the named splits, or of all three."""
        for name in splits:
            if name not in SPLITS:
                raise ValueError(f"Unknown split {name!r}: use train, valid or test.")
        parts = [triples_of(getattr(self, name)) for name in splits or SPLITS]
        return parts[0] if len(parts) == 1 else concatenate(*parts)

    def keys(self, triples: Triples) -> Tensor:
        """Returns one sortable integer a triple."""
        return pack(*triples, self.num_nodes, self.num_relations)

    def frame(self, triples: Triples, **columns: np.ndarray) -> pd.DataFrame:
        """Returns triples by name, with any further columns."""
        entities, relations = self._label_arrays
        head, rel, tail = (index.cpu().numpy() for index in triples)
        names = {"head": entities.take(head), "relation": relations.take(rel), "tail": entities.take(tail)}
        return pd.DataFrame({**names, **columns}, pd.RangeIndex(len(rel)), copy=False)

    @cached_property
    def _label_arrays(self) -> list[pd.api.extensions.ExtensionArray]:
        return [pd.Series(labels).array for labels in (self.entities, self.relations)]

    def entity_index(self, labels: Sequence[str]) -> Tensor:
        return _look_up("entity", labels, self.entity_ids)

    def relation_index(self, labels: Sequence[str]) -> Tensor:
        return _look_up("relation", labels, self.relation_ids)

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.entities)}

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.relations)}

    @cached_property
    def categories(self) -> list[str]:
        """Bordes et al.'s category of each relation, over all splits: "n" is 1.5 or more on average."""
        splits, size = list(map(self.triples, SPLITS)), self.num_relations
        count = torch.stack([rel.bincount(minlength=size) for _, rel, _ in splits]).sum(0)
        many = []
        for end in (2, 0):
            pairs = sorted_unique(torch.cat([(triples[end] * size).add_(triples[1]) for triples in splits]))
            many.append(count >= 1.5 * (pairs % size).bincount(minlength=size).clamp(min=1))
        return [CATEGORIES[i] for i in (2 * many[0] + many[1]).tolist()]

    def has_labels_of(self, other: KnowledgeGraph) -> bool:
        return self is other or (self.entities == other.entities and self.relations == other.relations)

    def __eq__(self, other: object) -> bool:
        """Graphs are equal if they have the same labels, and the same triples in each split."""
        if not isinstance(other, KnowledgeGraph) or not self.has_labels_of(other):
            return False
        pairs = ([sorted_unique(graph.keys(graph.triples(name))) for graph in (self, other)] for name in SPLITS)
        return self is other or all(torch.equal(*pair) for pair in pairs)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={getattr(self, name).num_edges}" for name in SPLITS)
        return f"KnowledgeGraph(entities={self.num_nodes}, relations={self.num_relations}, {sizes})"


def _distinct(triples: Triples, num_nodes: int, num_relations: int) -> Triples:
    return unpack(sorted_unique(pack(*triples, num_nodes, num_relations)), num_nodes, num_relations)


def _look_up(kind: str, labels: Sequence[str], ids: dict[str, int]) -> Tensor:
    try:
        return torch.tensor([ids[label] for label in labels], dtype=torch.long, device="cpu")
    except KeyError as error:
        wrong = error.args[0]
    text = str(wrong).casefold()[:200]
    # Comparing with millions of labels in full would take minutes; shared fragments pick a short list.
    fragments = {text[i : i + 3] for i in range(max(1, len(text) - 2))}
    known = pd.Series(list(ids), dtype="string[pyarrow]").str.lower()
    shared = sum(known.str.contains(part, regex=False).astype(int) for part in sorted(fragments)[:24])
    originals = list(ids)
    near = [originals[i] for i in (shared - (known.str.len() - len(text)).abs() / 100).nlargest(2000).index]
    likeness = {label: difflib.SequenceMatcher(None, text, label.casefold()[-200:]).ratio() for label in near}
    close = [label for label in sorted(near, key=likeness.__getitem__, reverse=True) if likeness[label] >= 0.6]
    close = (close + [label for label in near if text in label.casefold() and label not in close])[:3]
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    raise ValueError(f"Unknown {kind} {wrong!r}.{hint}")
