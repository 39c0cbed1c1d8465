"""A knowledge graph: labels and three splits."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from . import splitting
from .io.cells import Source
from .io.entity_table import read_entity_table
from .io.options import ReadOptions
from .io.pyg import node_table, read_pyg
from .io.sources import read_source
from .labels import Labels
from .roles import Roles
from .triples import (
    Triples,
    check_range,
    concatenate,
    distinct,
    pack,
    select,
    sorted_unique,
    triples_of,
)

SPLITS = ("train", "valid", "test")
CATEGORIES = ("1-1", "1-n", "n-1", "n-n")


@dataclass(eq=False, repr=False)
class KnowledgeGraph:
    """Labelled entities and relations, with train, valid and test triples as PyG ``Data``.

    Build one with :meth:`read` or :meth:`from_pyg`, and treat it as read-only.

    Args:
        entities, relations: The labels, by index.
        train, valid, test: Each has ``edge_index [2, n]`` and ``edge_type [n]``.
        name: The benchmark's name, if it is one.
        duplicates: How many repeated rows were dropped in reading.
        notes: What reading and splitting found.
        retired: Triples by label that a grown run's ancestors trained on, and the graph has lost.
        names, types: Each entity's, by index, if an entity table gave them.
        first_triple: The first training row as it was read, by which to check the columns.
        vectors: In a run's graph, any ``entity_vectors`` that it was given: ``[N, d]``, with NaN
            for an entity that had none.

    Example:
        >>> graph = KnowledgeGraph.read("examples/drug_facts.csv")
        >>> graph.relations
        ['inhibits', 'is_a', 'may_cause', 'treats']
    """

    entities: list[str]
    relations: list[str]
    train: Data
    valid: Data
    test: Data
    name: str | None = None
    duplicates: int = 0
    notes: list[str] = field(default_factory=list)
    retired: list[list[str]] = field(default_factory=list)
    names: list[str] | None = None
    types: list[str] | None = None
    first_triple: list[str] | None = None
    vectors: Tensor | None = None

    def __post_init__(self) -> None:
        if 2 * self.num_relations * self.num_nodes**2 >= 2**63:
            raise ValueError("The graph is past the limit of 2 x relations x entities² < 2^63.")
        for split in SPLITS:
            data = getattr(self, split)
            check_range(f"The {split} split's entity", data.edge_index, self.num_nodes)
            check_range(f"The {split} split's relation", data.edge_type, self.num_relations)

    @classmethod
    def read(
        cls,
        source: Source | Mapping[str, Source],
        *,
        entity_table: Source | None = None,
        columns: Sequence[str | int] | str | None = None,
        header: bool | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        keep: str | None = None,
        holdout: Sequence[float] | None = None,
        holdout_relations: Sequence[str] | None = None,
        seed: int = 0,
    ) -> KnowledgeGraph:
        """Reads triples by label.

        Args:
            source: A file, a DataFrame, an array, a list of triples or PyKEEN's ``TriplesFactory``,
                which is split. Or the splits: a folder, or ``{"train": ..., "test": ...}``.
            entity_table: A file or a DataFrame with each entity's id, and its name or type or both.
            columns: The names, or numbers from 1, of the head, relation and tail columns. With two,
                head and tail, every edge has the relation ``related_to``.
            header: Whether the first row names the columns, where that is in doubt.
            separator: The character between cells, where that is in doubt.
            encoding: The text's encoding, if not UTF-8.
            keep: ``"COLUMN=VALUE"`` reads those rows alone. ``"all"`` says that a column of 0 and 1
                does not mark false triples.
            holdout: The validation and test fractions. By default a tenth each, up to 10,000
                triples.
            holdout_relations: Holds out those fractions of these relations, and no others.
            seed: Chooses the split.

        Returns:
            The graph, whose ``notes`` say what was skipped.

        Example:
            >>> KnowledgeGraph.read("examples/drug_facts.csv", holdout=(0.1, 0)).test.num_edges
            0
        """
        options = ReadOptions(columns, header, separator, encoding, keep)
        entities, relations, rows, notes = read_source(source, options)
        head, rel, tail = (int(index[0]) for index in rows["train"])
        splits = {name: distinct(rows[name], len(entities), len(relations)) for name in rows}
        duplicates = sum(len(rows[name][0]) - len(splits[name][0]) for name in rows)
        del rows  # Splitting a large graph needs the room.
        if duplicates:
            notes.append(f"Dropped {duplicates:,} duplicate triple(s).")
        graph = cls._complete(entities, relations, splits, holdout, holdout_relations, seed)
        graph.duplicates, graph.notes = duplicates, notes + graph.notes
        graph.first_triple = [entities[head], relations[rel], entities[tail]]
        return graph if entity_table is None else graph.with_entity_table(entity_table, encoding)

    def with_entity_table(self, table: Source, encoding: str | None = None) -> KnowledgeGraph:
        """Gives the entities names or types.

        Args:
            table, encoding: As ``entity_table`` and ``encoding`` in :meth:`read`.

        Returns:
            A graph with the same triples and splits.

        Example:
            >>> graph = KnowledgeGraph.read([("Q1", "near", "Q2")])
            >>> graph.with_entity_table(pd.DataFrame({"id": ["Q2"], "name": ["Porto"]})).names
            ['Q1', 'Porto']
        """
        names, types, notes = read_entity_table(
            table, self.entities, ReadOptions(encoding=encoding)
        )
        names, types = names or self.names, types or self.types
        return replace(self, names=names, types=types, notes=self.notes + notes)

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
        holdout_relations: Sequence[str] | None = None,
        seed: int = 0,
    ) -> KnowledgeGraph:
        """Takes triples from PyG objects.

        Args:
            train, valid, test: One object a split. A single one keeps the splits that it carries,
                as masks or as ``train_edge_index`` and so on; without any, it is split as a file.
            entities, relations: The labels, by index. By default the indices as text.
            holdout, holdout_relations, seed: As for :meth:`read`.

        Returns:
            The graph, with the objects' indices. A ``HeteroData`` gives it the entities' ``types``,
            and their ``names`` if a node type has a list called ``name`` or ``names``.

        Example:
            >>> edges = torch.tensor([[0, 1], [1, 2]])
            >>> KnowledgeGraph.from_pyg(Data(edge_index=edges, edge_type=torch.tensor([0, 1])))
            KnowledgeGraph(entities=3, relations=2, train=2, valid=0, test=0)
        """
        given = {name: data for name, data in zip(SPLITS, (train, valid, test)) if data is not None}
        entity_labels, relation_labels, splits = read_pyg(given, trust_types=relations is not None)
        if entities is not None:
            entity_labels = list(map(str, entities))
        if relations is not None:
            relation_labels = list(map(str, relations))
        if any(len(set(labels)) < len(labels) for labels in (entity_labels, relation_labels)):
            raise ValueError("Two entities, or two relations, have the same label.")
        # Checks the indices, before splitting relies on them.
        cls.from_triples(entity_labels, relation_labels, splits)
        if "valid" not in splits:
            splits["train"] = distinct(splits["train"], len(entity_labels), len(relation_labels))
        labels = entity_labels, relation_labels
        graph = cls._complete(*labels, splits, holdout, holdout_relations, seed)
        if isinstance(train, HeteroData):
            graph.names, graph.types = node_table(given, entity_labels)
        return graph

    @classmethod
    def from_triples(
        cls, entities: list[str], relations: list[str], splits: dict[str, Triples]
    ) -> KnowledgeGraph:
        """Wraps ``(head, relation, tail)`` indices as they are. A split not given is empty."""

        def as_data(head: Tensor, rel: Tensor, tail: Tensor) -> Data:
            edge_index = torch.stack([head, tail])
            return Data(edge_index=edge_index, edge_type=rel.clone(), num_nodes=len(entities))

        empty = select(splits["train"], slice(0))
        train, valid, test = (as_data(*splits.get(name, empty)) for name in SPLITS)
        return cls(entities, relations, train, valid, test)

    @classmethod
    def _complete(
        cls,
        entities: list[str],
        relations: list[str],
        splits: dict[str, Triples],
        holdout: Sequence[float] | None,
        holdout_relations: Sequence[str] | None,
        seed: int,
    ) -> KnowledgeGraph:
        """Holds out what the source left open: both splits, or validation alone."""
        if "valid" in splits:
            if holdout is not None or holdout_relations:
                option = "`holdout_relations`" if holdout is None else "`holdout`"
                raise ValueError(f"{option} does not apply: this graph comes with its own splits.")
            return cls.from_triples(entities, relations, splits)
        rel = splits["train"][1]
        wanted = torch.ones_like(rel, dtype=torch.bool)
        if holdout_relations:
            wanted = torch.isin(rel, Labels("relation", relations).index(holdout_relations))
        num_valid, num_test = splitting.held_out_sizes(int(wanted.sum()), holdout)
        sizes = (num_valid, 0 if "test" in splits else num_test)
        train, valid, test, notes = splitting.split(
            splits["train"], entities, relations, sizes, wanted, seed
        )
        splits = {"train": train, "valid": valid, "test": splits.get("test", test)}
        graph = cls.from_triples(entities, relations, splits)
        graph.notes = notes
        return graph

    @property
    def num_nodes(self) -> int:
        """The number of entities."""
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relations, without their inverses."""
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

    def key_set(self, *splits: str) -> Tensor:
        """Returns the sorted, distinct keys of the named splits, or of all three."""
        return sorted_unique(self.keys(self.triples(*splits)))

    def with_splits(self, splits: dict[str, Triples]) -> KnowledgeGraph:
        """Returns the same entities and relations with other triples, which are no benchmark's."""
        other = self.from_triples(self.entities, self.relations, splits)
        about_entities = {"names": self.names, "types": self.types, "vectors": self.vectors}
        return replace(other, retired=self.retired, **about_entities)  # type: ignore[arg-type]

    def entity_frame(self, index: Sequence[int]) -> pd.DataFrame:
        """Returns some entities' ``label``, and their ``name`` and ``type`` if they have any."""
        lists = {"label": self.entities, "name": self.names, "type": self.types}
        return pd.DataFrame({key: [own[i] for i in index] for key, own in lists.items() if own})

    def named_frame(self, triples: Triples, **columns: np.ndarray) -> pd.DataFrame:
        """:meth:`frame`, and then ``head_name`` and ``tail_name`` if the entities have names."""
        if self.names:
            head, _, tail = (index.cpu().numpy() for index in triples)
            columns |= {"head_name": self._names.take(head), "tail_name": self._names.take(tail)}
        return self.frame(triples, **columns)

    def frame(self, triples: Triples, **columns: np.ndarray) -> pd.DataFrame:
        """Returns triples by label, with any further columns."""
        head, rel, tail = (index.cpu().numpy() for index in triples)
        # One lookup for all three columns, since for a few rows its overhead is all that it costs.
        found, size = (
            self._labels.take(np.concatenate([head, rel + self.num_nodes, tail])),
            len(rel),
        )
        labels = {
            "head": found[:size],
            "relation": found[size : 2 * size],
            "tail": found[2 * size :],
        }
        return pd.DataFrame(labels | columns, pd.RangeIndex(size), copy=False)

    @cached_property
    def _labels(self) -> pd.api.extensions.ExtensionArray:
        return pd.Series([*self.entities, *self.relations]).array

    @cached_property
    def _names(self) -> pd.api.extensions.ExtensionArray:
        return pd.Series(self.names).array

    def entity_index(self, labels: Sequence[str]) -> Tensor:
        """Returns the indices of ids or names. An unknown one is an error that suggests others."""
        return self.entity_labels.index(labels)

    def relation_index(self, labels: Sequence[str]) -> Tensor:
        """Returns the relations' indices. An unknown label is an error that suggests others."""
        return self.relation_labels.index(labels)

    @cached_property
    def entity_labels(self) -> Labels:
        """Looks entities up."""
        return Labels("entity", self.entities, self.names, self.types)

    @cached_property
    def relation_labels(self) -> Labels:
        """Looks relations up."""
        return Labels("relation", self.relations)

    @property
    def entity_ids(self) -> dict[str, int]:
        """Each entity's index, by label."""
        return self.entity_labels.ids

    @property
    def relation_ids(self) -> dict[str, int]:
        """Each relation's index, by label."""
        return self.relation_labels.ids

    @cached_property
    def type_index(self) -> Tensor:
        """Each entity's type, as a number."""
        if self.types is None:
            raise ValueError("This graph has no types. Give them in an `entity_table`.")
        return torch.from_numpy(pd.factorize(pd.Series(self.types))[0].astype(np.int64))

    @cached_property
    def answer_types(self) -> Tensor:
        """``[2R, types]``: which types answer each relation, and each inverse, in training."""
        head, rel, tail = self.triples("train")
        seen = rel.new_zeros(2 * self.num_relations, int(self.type_index.max()) + 1).bool()
        seen[rel, self.type_index[tail]] = True
        seen[rel + self.num_relations, self.type_index[head]] = True
        return seen

    @cached_property
    def labels_hash(self) -> str:
        """Equal for two graphs whose indices mean the same entities and relations."""
        return hashlib.sha256(json.dumps([self.entities, self.relations]).encode()).hexdigest()

    @cached_property
    def degrees(self) -> Tensor:
        """Each entity's number of training triples."""
        return self.train.edge_index.flatten().bincount(minlength=self.num_nodes)

    @cached_property
    def roles(self) -> Roles:
        """How often each entity is the head and the tail of each relation, in training."""
        return Roles(self.triples("train"), self.num_nodes, self.num_relations)

    @cached_property
    def categories(self) -> list[str]:
        """Each relation's category (Bordes et al.), over all splits: "n" averages 1.5 or more."""
        size = self.num_relations
        head, rel, tail = self.triples()
        counts = rel.bincount(minlength=size)

        def many_for_each(end: Tensor) -> Tensor:
            distinct_ends = (sorted_unique(end * size + rel) % size).bincount(minlength=size)
            return counts >= 1.5 * distinct_ends.clamp(min=1)

        many_heads, many_tails = many_for_each(tail), many_for_each(head)
        return [CATEGORIES[i] for i in (2 * many_heads + many_tails).tolist()]

    def __eq__(self, other: object) -> bool:
        """Graphs are equal if they have the same labels, and the same triples in each split."""
        if self is other:
            return True
        if not isinstance(other, KnowledgeGraph) or self.labels_hash != other.labels_hash:
            return False
        return all(torch.equal(self.key_set(name), other.key_set(name)) for name in SPLITS)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={getattr(self, name).num_edges}" for name in SPLITS)
        return f"KnowledgeGraph(entities={self.num_nodes}, relations={self.num_relations}, {sizes})"
