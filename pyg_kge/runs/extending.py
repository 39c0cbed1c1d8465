"""Puts a trained model on another graph: one with more facts, or one with other entities."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..data.io.cells import Source
from ..data.io.entity_table import read_entity_table
from ..data.io.options import ReadOptions
from ..data.provenance import adjacencies
from ..data.triples import Triples, concatenate, contains, distinct, select
from ..kernels.devices import device_of
from ..nn import Blend, Scorer
from ..nn.adapters import declarations
from ..recipes.settings import Plan
from ..training.new_entities import fit_new_entities
from . import growing
from .rebuilding import saved_recipe


def _known_relations(graph: KnowledgeGraph, other: KnowledgeGraph) -> Tensor:
    """Returns the index that each of the other graph's relations has in the first."""
    index = graph.relation_labels.find(other.relations)
    for unknown in (index < 0).nonzero()[:1, 0].tolist():
        problem = graph.relation_labels.problem(other.relations[unknown])
        raise ValueError(
            f"{problem} A new relation must be trained: grow the run with `start_from`."
        )
    return index


def with_relations_of(graph: KnowledgeGraph, other: KnowledgeGraph) -> KnowledgeGraph:
    """Returns the other graph, with the first one's list of relations."""
    index = _known_relations(graph, other)
    splits = {name: getattr(other, name).clone() for name in SPLITS}
    for data in splits.values():
        data.edge_type = index[data.edge_type]
    return replace(other, relations=graph.relations, **splits)


def _number_entities(graph: KnowledgeGraph, labels: list[str]) -> tuple[Tensor, list[str]]:
    """Returns each label's index, and the new labels, which follow the graph's own."""
    index: list[int] = []
    new: list[str] = []
    for label in labels:
        matches = graph.entity_labels.matches(label)
        if len(matches) > 1:
            raise ValueError(graph.entity_labels.problem(label))
        index.append(matches[0] if matches else graph.num_nodes + len(new))
        if not matches:
            new.append(label)
    return torch.tensor(index, device="cpu"), new


def with_facts(
    graph: KnowledgeGraph, source: Source, entity_table: Source | None, options: dict[str, Any]
) -> KnowledgeGraph:
    """Adds triples to the training split. The graph's entities keep their indices."""
    more = KnowledgeGraph.read(source, holdout=(0, 0), **options)
    entity, new_labels = _number_entities(graph, more.entities)
    head, rel, tail = more.triples()
    labels = graph.entities + new_labels, graph.relations
    facts: Triples = entity[head], _known_relations(graph, more)[rel], entity[tail]
    facts = distinct(facts, *map(len, labels))

    larger = KnowledgeGraph.from_triples(*labels, {name: graph.triples(name) for name in SPLITS})
    added = select(facts, ~contains(larger.key_set("train"), larger.keys(facts)))
    splits, moved = growing.move_into_training(larger, added)
    splits["train"] = distinct(concatenate(splits["train"], added), *map(len, labels))
    notes = [*more.notes, f"Added {len(added[0]):,} fact(s) and {len(new_labels):,} new entities."]
    if moved:
        notes.append(f"Moved {moved:,} held-out triple(s) into training: the new facts state them.")
    extended = replace(larger.with_splits(splits), notes=notes, retired=graph.retired)
    extended = growing.inherit_entity_table(extended, graph)
    if entity_table is not None and new_labels:
        extended = _describe_new(extended, new_labels, entity_table, options.get("encoding"))
    return _with_inferred_types(extended, graph) if graph.types else extended


def _describe_new(
    graph: KnowledgeGraph, new_labels: list[str], table: Source, encoding: str | None
) -> KnowledgeGraph:
    """Takes the last entities' names and types from a table."""
    found = read_entity_table(table, new_labels, ReadOptions(encoding=encoding))
    old = graph.num_nodes - len(new_labels)
    names = found.names and (graph.names or graph.entities)[:old] + found.names
    types = found.types and (graph.types or [""] * old)[:old] + found.types
    notes = graph.notes + found.notes
    return replace(graph, names=names or graph.names, types=types or graph.types, notes=notes)


def _with_inferred_types(graph: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """Answers are limited by type, so a new entity without one would hardly ever be offered."""
    assert graph.types and old.types
    type_of_old = pd.Categorical(old.types)
    entries = np.ones(old.num_nodes), (np.arange(old.num_nodes), type_of_old.codes)
    counts = (old.roles.counts.T @ sparse.csr_array(entries)).toarray()
    # Each of its facts votes for the types that usually stand in that place.
    votes = graph.roles.counts[old.num_nodes :] @ (
        counts / counts.sum(1, keepdims=True).clip(min=1)
    )
    given, likeliest = graph.types[old.num_nodes :], type_of_old.categories[votes.argmax(1)]
    types = old.types + [own or guess for own, guess in zip(given, likeliest)]
    note = f"{given.count(''):,} new entities took the type that is usual for their relations."
    return replace(graph, types=types, notes=[*graph.notes, note] if "" in given else graph.notes)


def has_entity_weights(model: KGEModel) -> bool:
    if isinstance(model, Blend):
        return any(map(has_entity_weights, model.parts))
    return bool(declarations(model).entity_parameters) or not adjacencies(model)


@torch.inference_mode(False)  # A server may well call this without gradients.
@torch.enable_grad()
def moved_model(
    model: KGEModel, plan: Plan, old: KnowledgeGraph, graph: KnowledgeGraph
) -> KGEModel:
    """Builds the model again on a graph with the same relations, and fits any new entities."""
    if isinstance(model, Blend):
        parts = [moved_model(part, own, old, graph) for part, own in zip(model.parts, plan.parts)]
        return model.with_parts(parts)
    recipe = saved_recipe(plan, type(model))
    # What such a model mines from a graph comes with its weights.
    mined = None if declarations(model).reuses_weights else model.state_dict()
    moved = recipe.build(graph, plan.arguments, mined, plan.settings.seed)
    growing.copy_weights(model, old, moved, graph)
    moved.to(device_of(model))
    if has_entity_weights(model):
        was_trained = torch.zeros_like(graph.degrees, dtype=torch.bool)
        was_trained[: old.num_nodes] = old.degrees > 0
        fit_new_entities(moved, graph, ~was_trained & (graph.degrees > 0), plan.settings)
    if isinstance(moved, Scorer):
        moved.objective = plan.settings.objective
    return moved.eval()
