"""False triples, for a classifier to set against true ones."""

from typing import Any

import torch

from ..data import datasets
from ..data.triples import Triples, contains, fixed_sample, select
from .prediction import Predictor
from .tables import Table, read_rows

# A fact's reverse is taken as false, unless over this fraction of its relation holds both ways.
_SYMMETRIC = 0.1
_REVERSED_TRIPLES = 2000


def _is_known(run: Predictor, triples: Triples) -> torch.Tensor:
    return contains(run.known.keys, run.graph.keys(triples))


def _corrupted(run: Predictor, split: str) -> Triples:
    head, rel, tail = run.graph.triples(split)
    generator = torch.Generator().manual_seed(int(split == "test"))
    other = torch.randint(run.graph.num_nodes, head.shape, generator=generator, device="cpu")
    at_head = torch.rand(head.shape, generator=generator, device="cpu") < 0.5
    corrupted = torch.where(at_head, other, head), rel, torch.where(at_head, tail, other)
    return select(corrupted, ~_is_known(run, corrupted))


def false_triples_for(
    run: Predictor, split: str, given: Table | None, read_options: dict[str, Any]
) -> tuple[Triples, str]:
    """Returns false triples to set against a split, and their kind: given, verified or sampled."""
    graph = run.graph
    if given is not None:
        rows = read_rows(graph, given, read_options)
        rows.warn()
        false = rows.triples
        if count := int(_is_known(run, false).sum()):
            raise ValueError(f"{count:,} of the false triples are facts of the graph.")
        return false, "given"
    if graph.name and datasets.has_false_triples(graph.name, split):
        return read_rows(graph, datasets.false_triples(graph.name, split), {}).triples, "verified"
    false = _corrupted(run, split)
    if not len(false[0]):
        raise ValueError(f"The {split} split is too small to sample false triples. Give your own.")
    return false, "sampled"


def reversed_facts(run: Predictor) -> Triples:
    """Returns training facts of one-way relations, turned round. They teach direction."""
    size = run.graph.num_relations
    head, rel, tail = run.graph.triples("train")
    holds_both_ways = _is_known(run, (tail, rel, head))
    symmetric = rel[holds_both_ways].bincount(minlength=size) > _SYMMETRIC * rel.bincount(
        minlength=size
    )
    false = select((tail, rel, head), ~holds_both_ways & ~symmetric[rel])
    return fixed_sample(false, _REVERSED_TRIPLES)
