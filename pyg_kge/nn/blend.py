"""A weighted sum of trained models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch_geometric.nn.kge import KGEModel

from .adapters import as_query_model
from .base import Candidates, Evidence, Query, QueryModel
from .paths import Paths


class Blend(QueryModel):
    """Adds its parts' scores, with one weight for each part, relation and side."""

    def __init__(self, num_nodes: int, num_relations: int, parts: Sequence[KGEModel]) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels=1)
        del self.node_emb, self.rel_emb
        self.parts = ModuleList(map(as_query_model, parts))
        self.weight = Parameter(torch.full((2 * num_relations, len(parts)), 1 / len(parts)))

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 1 / len(self.parts))

    def _parts(self) -> list[QueryModel]:
        return [part for part in self.parts if isinstance(part, QueryModel)]

    @contextmanager
    def frozen(self, memo: dict[str, Any] | None = None) -> Iterator[None]:
        with super().frozen(memo), ExitStack() as stack:
            for place, part in enumerate(self._parts()):
                stack.enter_context(part.frozen(self.remember(f"part {place}", dict)))
            yield

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        queries = [part.encode(head, rel, target) for part in self._parts()]
        return Query(head, rel, head, self.weight.index_select(0, rel), queries)

    def part_scores(self, query: Query, candidates: Candidates) -> Iterator[Tensor]:
        return (part.score(own, candidates) for part, own in zip(self._parts(), query.extra))

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        weights, scores = query.vector.T[..., None], self.part_scores(query, candidates)
        total = weights[0] * next(scores)
        for weight in weights[1:]:
            total.addcmul_(weight, next(scores))
        return total

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence]:
        readers = [(w, part) for w, part in zip(self.weight[rel].tolist(), self._parts()) if _has_paths(part)]
        if not readers:
            return super().explain(head, rel, tail)
        return [Evidence(w * one.weight, one.paths) for w, part in readers for one in part.explain(head, rel, tail)]

    def embedding_part(self) -> QueryModel:
        """Returns the first part that has embeddings, which stands for the blend's geometry."""
        return next((part for part in self._parts() if not isinstance(part, Paths)), self._parts()[0])

    def entity_embeddings(self) -> Tensor:
        return self.embedding_part().entity_embeddings()

    def entity_distances(self, index: int) -> Tensor:
        return self.embedding_part().entity_distances(index)


def _has_paths(model: QueryModel) -> bool:
    return any(isinstance(module, Paths) for module in model.modules())
