"""Continuing from a run on a graph that has changed."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Module
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import Triples, concatenate, contains, distinct, select, sorted_unique
from ..data.twins import fact_keys, twin_groups
from ..nn import Scorer
from ..nn.adapters import declarations

# A graph that has less than this fraction of the earlier one's triples is taken for a mistake.
MIN_KEPT_FRACTION = 0.5


def _new_indices(labels: list[str], ids: dict[str, int]) -> Tensor:
    """Returns each label's index in the new graph, or -1."""
    return torch.tensor([ids.get(label, -1) for label in labels], dtype=torch.long, device="cpu")


def _translate(triples: Triples, old: KnowledgeGraph, graph: KnowledgeGraph) -> Triples:
    entity = _new_indices(old.entities, graph.entity_ids)
    relation = _new_indices(old.relations, graph.relation_ids)
    return entity[triples[0]], relation[triples[1]], entity[triples[2]]


def _translate_retired(old: KnowledgeGraph, graph: KnowledgeGraph) -> Triples:
    heads, relations, tails = ([triple[i] for triple in old.retired] for i in range(3))
    return (
        _new_indices(heads, graph.entity_ids),
        _new_indices(relations, graph.relation_ids),
        _new_indices(tails, graph.entity_ids),
    )


def _has_all_labels(triples: Triples) -> Tensor:
    return torch.stack(triples).amin(0) >= 0


def _is_among(triples: Triples, graph: KnowledgeGraph, *splits: str) -> Tensor:
    return _has_all_labels(triples) & contains(graph.key_set(*splits), graph.keys(triples))


def _check_is_whole_graph(graph: KnowledgeGraph, old: KnowledgeGraph) -> None:
    kept = _is_among(_translate(old.triples(), old, graph), graph)
    if int(kept.sum()) < MIN_KEPT_FRACTION * len(kept):
        raise ValueError(
            f"The graph has only {int(kept.sum()):,} of the earlier run's {len(kept):,} triples. "
            "To add facts, give the whole graph: the earlier facts and the new ones together."
        )


def inherit_entity_table(graph: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """A graph without names, types or vectors of its own takes the earlier one's, by label."""
    rows = _new_indices(graph.entities, old.entity_ids).tolist()
    if old.names and not graph.names:
        names = [old.names[row] if row >= 0 else label for row, label in zip(rows, graph.entities)]
        graph = replace(graph, names=names)
    if old.types and not graph.types:
        graph = replace(graph, types=[old.types[row] if row >= 0 else "" for row in rows])
    if old.vectors is not None and graph.vectors is None:
        graph = replace(graph, vectors=F.pad(old.vectors, (0, 0, 0, 1), value=torch.nan)[rows])
    return graph


def move_into_training(graph: KnowledgeGraph, known: Triples) -> tuple[dict[str, Triples], int]:
    """Returns the splits with no ``known`` fact held out, and how many triples that moved."""
    sizes = graph.num_nodes, graph.num_relations
    groups = twin_groups(distinct(graph.triples(), *sizes), *sizes)
    known_facts = sorted_unique(fact_keys(known, groups, graph.num_nodes))
    splits, moved = {"train": graph.triples("train")}, 0
    for name in ("valid", "test"):
        triples = graph.triples(name)
        is_known = contains(known_facts, fact_keys(triples, groups, graph.num_nodes))
        splits["train"] = concatenate(splits["train"], select(triples, is_known))
        splits[name] = select(triples, ~is_known)
        moved += int(is_known.sum())
    return splits, moved


def resplit(graph: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """Moves into training each held-out fact that the old run, or an ancestor of it, trained on."""
    trained_now, trained_before = (
        _translate(old.triples("train"), old, graph),
        _translate_retired(old, graph),
    )
    lost = select(old.triples("train"), ~_is_among(trained_now, graph))
    still_lost = (~_is_among(trained_before, graph)).tolist()
    retired = old.frame(lost).to_numpy().tolist()
    retired += [triple for triple, absent in zip(old.retired, still_lost) if absent]

    # What the new training split has too is no news: a benchmark's own twins stay as they are.
    trained = concatenate(trained_now, trained_before)
    foreign = select(trained, _has_all_labels(trained) & ~_is_among(trained, graph, "train"))
    splits, moved = move_into_training(graph, foreign)
    if not moved:
        return replace(graph, retired=retired)
    note = f"Moved {moved:,} held-out triple(s) into training: the earlier run trained on them."
    grown = graph.with_splits(splits)
    return replace(grown, duplicates=graph.duplicates, notes=[*graph.notes, note], retired=retired)


def grown_graph(graph: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """Returns the graph on which a run that trained on ``old`` goes on."""
    _check_is_whole_graph(graph, old)
    return inherit_entity_table(resplit(graph, old), old)


class _RowMatcher:
    """Finds, for each row of an old parameter, its row in the new one, or -1."""

    def __init__(self, model: Module, old: KnowledgeGraph, graph: KnowledgeGraph) -> None:
        self.model = model
        self.declared: Scorer = declarations(model)
        self.entity = _new_indices(old.entities, graph.entity_ids)
        self.relation = _new_indices(old.relations, graph.relation_ids)
        inverse = torch.where(self.relation < 0, -1, self.relation + graph.num_relations)
        self.with_inverses = torch.cat([self.relation, inverse])
        self.same_labels = old.labels_hash == graph.labels_hash

    def rows(self, name: str, source: Tensor) -> Tensor | None:
        """Returns ``None`` for a parameter that is copied whole."""
        attribute = name.split(".")[0]
        if self.same_labels or attribute in self.declared.shared_parameters:
            return None
        if attribute in self.declared.entity_parameters:
            return self.entity
        if attribute in self.declared.relation_parameters:
            return self.relation if len(source) == len(self.relation) else self.with_inverses
        return self._guess(name, source)

    def _guess(self, name: str, source: Tensor) -> Tensor | None:
        """An undeclared ``Embedding`` is matched if its length leaves no doubt."""
        options = (self.entity, self.relation, self.with_inverses)
        fitting = [option for option in options if len(option) in source.shape]
        if not fitting:
            return None
        owner = self.model.get_submodule(name.rpartition(".")[0])
        by_length = [option for option in fitting if len(option) == len(source)]
        if isinstance(owner, Embedding) and len(by_length) <= 1:
            return by_length[0] if by_length else None
        raise ValueError(
            f"The model's {name} may have a row for each entity or relation. To grow it, name it "
            "in the class's entity_parameters, relation_parameters or shared_parameters."
        )


def transfer(
    old_model: KGEModel, old: KnowledgeGraph, model: KGEModel, graph: KnowledgeGraph
) -> None:
    """Gives a model that is about to train the earlier one's weights, if it can use them."""
    if declarations(model).reuses_weights:
        copy_weights(old_model, old, model, graph)


@torch.no_grad()
def copy_weights(
    old_model: KGEModel, old: KnowledgeGraph, model: KGEModel, graph: KnowledgeGraph
) -> None:
    """Copies weights, matching entities and relations by label. New ones keep their fresh rows."""
    matcher, sources = _RowMatcher(model, old, graph), dict(old_model.named_parameters())
    for name, parameter in model.named_parameters():
        source = sources.get(name)
        rows = None if source is None else matcher.rows(name, source)
        if source is None or not _fits(source, parameter, rows):
            raise ValueError(
                f"The model's {name} does not match the earlier run's. "
                "Keep its architecture to grow it."
            )
        if rows is None:
            parameter.copy_(source)
        else:
            kept = rows >= 0
            parameter[rows[kept]] = source[kept].to(parameter.device)


def _fits(source: Tensor, parameter: Tensor, rows: Tensor | None) -> bool:
    if rows is None:
        return source.shape == parameter.shape
    return source.shape == (len(rows), *parameter.shape[1:])
