"""Finds the paths that did most for one of the path network's scores."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.fan_out import Fan
from .pathnet_scores import PathNetQuery
from .query import Evidence

MOST_PATHS = 5
_TRACED_EDGES = 32  # In each layer.
# Sees a layer's table of relations and its edges, and returns those to use.
Tap = Callable[[Tensor, Fan], tuple[Tensor, Fan]]


class Edges(NamedTuple):
    """One query's edges in one layer, by entity."""

    origin: Tensor
    rel: Tensor
    end: Tensor
    effect: Tensor

    def into(self, entity: int) -> list[tuple[int, int, float]]:
        """Lists the edges to an entity as (origin, relation, effect), the strongest first."""
        own = (self.end == entity).nonzero()[:, 0]
        own = own[self.effect[own].argsort(descending=True, stable=True)]
        return list(zip(*(column[own].tolist() for column in (self.origin, self.rel, self.effect))))


class EdgeEffects:
    """A :data:`Tap` that gives each of one query's edges its own vector, to get its gradient."""

    def __init__(self) -> None:
        self.vectors: list[Tensor] = []
        self.fans: list[Fan] = []

    def __call__(self, relations: Tensor, fan: Fan) -> tuple[Tensor, Fan]:
        sender, rel, row = fan.edges
        self.fans.append(fan)
        self.vectors.append(relations[rel[0]].detach().requires_grad_())
        own = torch.arange(rel.size(1), device=rel.device, dtype=rel.dtype)[None]
        return self.vectors[-1], fan._replace(edges=torch.stack([sender, own, row]))

    def measure(self, query: PathNetQuery, score: Tensor) -> list[Edges]:
        """An edge's effect is how fast the score grows as its message is scaled up."""
        grads = torch.autograd.grad(score, self.vectors, materialize_grads=True)
        found, senders = [], query.head
        for layer, fan, vector, grad in zip(query.layers, self.fans, self.vectors, grads):
            sender, rel, row = fan.edges[:, 0]
            columns = senders[sender], rel, fan.entity[0, row], (vector.detach() * grad).sum(1)
            found.append(Edges(*(column[: int(fan.sizes[0, 0])] for column in columns)))
            senders = layer.senders[0]
        return found


def _trace(
    layers: list[Edges], steps: list[tuple[int, int]], entity: int, to_itself: int
) -> list[tuple[int, int]] | None:
    """Follows the strongest edges back from an entity to the source, visiting none twice."""
    for edges in reversed(layers):
        visited = {entity, *(end for _, end in steps)}
        usable = (x for x in edges.into(entity) if x[1] == to_itself or x[0] not in visited)
        if (strongest := next(usable, None)) is None:
            return None
        origin, rel, _ = strongest
        if rel != to_itself:
            steps, entity = [(rel, entity), *steps], origin
    return steps


def strongest_paths(layers: list[Edges], tail: int, to_itself: int) -> list[Evidence]:
    """A path's weight is the effect of its last edge, summed over the layers that it arrives in."""
    weights: Counter[tuple[tuple[int, int], ...]] = Counter()
    for depth, edges in enumerate(layers):
        for origin, rel, effect in edges.into(tail)[:_TRACED_EDGES]:
            if origin != tail and (
                steps := _trace(layers[:depth], [(rel, tail)], origin, to_itself)
            ):
                weights[tuple(steps)] += effect  # type: ignore[assignment]
    strongest = weights.most_common(MOST_PATHS)
    return [Evidence(weight, [list(steps)]) for steps, weight in strongest if weight > 0]
