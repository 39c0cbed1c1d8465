"""Continuing from a run on a graph that has changed."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import concatenate, contains, select, sorted_unique

_BY_ENTITY = ("node_emb.weight", "node_emb_im.weight", "head_bias", "tail_bias")
_BY_RELATION = ("rel_emb.weight", "rel_emb_im.weight", "gates", "loop_bias", "shortcut")


def _places(labels: list[str], ids: dict[str, int]) -> Tensor:
    """Returns each label's new index, or -1."""
    return torch.tensor([ids.get(label, -1) for label in labels], dtype=torch.long, device="cpu")


def resplit(graph: KnowledgeGraph, old: KnowledgeGraph) -> KnowledgeGraph:
    """Moves into training every held-out triple that the old run, or one that it grew from, trained on."""
    entity, relation = _places(old.entities, graph.entity_ids), _places(old.relations, graph.relation_ids)
    if not (entity >= 0).any():
        raise ValueError("The graph shares no entity with the run to start from.")
    head, rel, tail = trained = old.triples("train")
    earlier = zip(*old.retired) if old.retired else ([], [], [])
    ids = graph.entity_ids, graph.relation_ids, graph.entity_ids
    h, r, t = (_places(list(labels), known) for labels, known in zip(earlier, ids))
    moved = concatenate((entity[head], relation[rel], entity[tail]), (h, r, t))
    keys = graph.keys(moved).masked_fill_(torch.stack(moved).amin(0) < 0, -1)
    gone = ~contains(sorted_unique(graph.keys(graph.triples())), keys)
    retired = old.frame(select(trained, gone[: len(head)])).to_numpy().tolist()
    retired += [triple for triple, absent in zip(old.retired, gone[len(head) :].tolist()) if absent]

    keys, splits, count = sorted_unique(keys), {"train": graph.triples("train")}, 0
    for name in ("valid", "test"):
        triples = graph.triples(name)
        seen = contains(keys, graph.keys(triples))
        splits["train"] = concatenate(splits["train"], select(triples, seen))
        splits[name] = select(triples, ~seen)
        count += int(seen.sum())
    notes = (
        [f"Moved {count:,} held-out triple(s) into training, since the earlier run trained on them."] if count else []
    )
    grown = KnowledgeGraph.from_triples(graph.entities, graph.relations, splits)
    benchmark = None if count else graph.name  # With other splits it is no longer that benchmark.
    return replace(grown, name=benchmark, duplicates=graph.duplicates, notes=graph.notes + notes, retired=retired)


@torch.no_grad()
def transfer(old_model: KGEModel, old: KnowledgeGraph, model: KGEModel, graph: KnowledgeGraph) -> None:
    """Copies weights, matching entities and relations by label. New ones keep their fresh initial rows."""
    entity, relation = _places(old.entities, graph.entity_ids), _places(old.relations, graph.relation_ids)
    directed = torch.cat([relation, torch.where(relation < 0, -1, relation + graph.num_relations)])
    before = dict(old_model.named_parameters())
    tables = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, torch.nn.Embedding)}
    for name, parameter in model.named_parameters():
        source, place = before.get(name), None
        if source is not None and (name in _BY_ENTITY + _BY_RELATION or name in tables):
            options = [relation, directed] if name in _BY_RELATION else [entity, relation, directed]
            place = next((option for option in options if len(option) == len(source)), None)
        if source is None or source.shape[place is not None :] != parameter.shape[place is not None :]:
            raise ValueError(f"The model's {name} does not match the earlier run's. Keep its architecture to grow it.")
        if place is None:
            parameter.copy_(source)
        else:
            parameter[place[place >= 0]] = source[place >= 0].to(parameter.device)
