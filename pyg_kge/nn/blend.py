"""A weighted sum of trained models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch_geometric.nn.kge import KGEModel

from ..kernels.devices import device_of
from ..kernels.indexing import Candidates
from .adapters import as_scorer
from .base import Scorer
from .inference import cached
from .query import Attribution, Evidence, IndexQuery


@dataclass
class BlendQuery(IndexQuery):
    parts: list[tuple[Scorer, IndexQuery]]


class Blend(Scorer[BlendQuery]):
    """Adds its parts' scores, with one weight for each part, relation and side.

    :func:`pyg_kge.blend` builds one from runs, and fits the weights.

    Args:
        num_nodes, num_relations: The graph's sizes.
        parts: The models, which start with equal weights.

    Example:
        >>> nn.Blend(100, 5, [CoPE(100, 5, 16), nn.ComplEx(100, 5, 16)]).weight.shape
        torch.Size([10, 2])
    """

    relation_parameters = ("weight",)

    def __init__(self, num_nodes: int, num_relations: int, parts: Sequence[KGEModel]) -> None:
        super().__init__(num_nodes, num_relations)
        self.parts = ModuleList(parts)
        self.weight = Parameter(torch.empty(2 * num_relations, len(parts)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 1 / len(self.parts))

    def with_parts(self, parts: Sequence[KGEModel]) -> "Blend":
        """Returns a blend with the same weights, of the same models made for another graph."""
        other = Blend(parts[0].num_nodes, self.num_relations, parts)
        other.weight.detach().copy_(self.weight)
        return other.to(device_of(parts[0])).eval()

    def scorers(self) -> list[Scorer]:
        """Returns the parts, each with the scoring interface."""
        return cached(self, "scorers", lambda: [as_scorer(part) for part in self.parts])

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> BlendQuery:
        parts = [(part, part.encode(head, rel, target)) for part in self.scorers()]
        return BlendQuery(head, rel, parts)

    def part_scores(self, query: BlendQuery, candidates: Candidates) -> Iterator[Tensor]:
        """Yields each part's scores ``[B, K]``, unweighted."""
        return (part.score(own_query, candidates) for part, own_query in query.parts)

    def score(self, query: BlendQuery, candidates: Candidates = slice(None)) -> Tensor:
        first_weight, *other_weights = self.weight.index_select(0, query.rel).split(1, dim=1)
        scores = self.part_scores(query, candidates)
        total = first_weight * next(scores)
        for weight, part in zip(other_weights, scores):
            total.addcmul_(weight, part)
        return total

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence] | None:
        explained = [part.explain(head, rel, tail) for part in self.scorers()]
        if all(terms is None for terms in explained):
            return None
        return [
            Evidence(weight * term.weight, term.paths)
            for weight, terms in zip(self.weight[rel].tolist(), explained)
            for term in terms or ()
        ]

    def attribute(self, head: int, rel: int, tail: int) -> Attribution | None:
        found = (part.attribute(head, rel, tail) for part in self.scorers())
        weighted = [(weight, own) for weight, own in zip(self.weight[rel].tolist(), found) if own]
        if not weighted:
            return None
        paths = [Evidence(w * path.weight, path.paths) for w, own in weighted for path in own.paths]
        return Attribution(sum(weight * own.score for weight, own in weighted), paths)

    def embedding_model(self) -> Scorer:
        """Returns the first part that has embeddings."""
        parts = [part.embedding_model() for part in self.scorers()]
        return next((part for part in parts if part.entity_parameters), parts[0])
