"""PyG's four models, subclassed to answer tail queries.

Built directly, they learn a separate embedding for each inverse relation. :func:`adapters.as_query_model`
puts the same code over a plain PyG model, whose inverse relations are derived.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import kge

from .base import Candidates, Query, QueryModel, inner, rows
from .kernels import manhattan

_REMEMBERED_NUMBERS = 2**26


class ClassicModel(QueryModel):
    """Scores are ``match(move(head, relation), tail)``."""

    def __init__(self, num_nodes: int, num_relations: int, hidden_channels: int, **kwargs: Any) -> None:
        super().__init__(num_nodes, 2 * num_relations, hidden_channels, **kwargs)
        self.num_relations = num_relations

    def entities(self, candidates: Candidates) -> Tensor:
        if not hasattr(self, "node_emb_im"):
            return rows(self.node_emb, candidates)
        return torch.cat([rows(self.node_emb, candidates), rows(self.node_emb_im, candidates)], -1)

    def stored_relations(self, rel: Tensor) -> Tensor:
        return self.rel_emb(rel)

    def inverse(self, relation: Tensor) -> Tensor:
        return relation

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity * relation

    def unmove(self, head: Tensor, tail: Tensor) -> Tensor:
        """Returns the vector that matches a relation as the moved head matches the tail."""
        return head * tail

    def match(self, vector: Tensor, table: Tensor) -> Tensor:
        return inner(vector, table)

    def relations(self, rel: Tensor) -> Tensor:
        if self.rel_emb.num_embeddings > self.num_relations:
            return self.stored_relations(rel)
        stored = self.stored_relations(rel % self.num_relations)
        return torch.where((rel < self.num_relations)[:, None], stored, self.inverse(stored))

    def every_relation(self) -> Tensor:
        return self.relations(torch.arange(2 * self.num_relations, device=self.rel_emb.weight.device))

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        entity, relation = self.entities(head), self.relations(rel)
        return Query(head, rel, entity, self.move(entity, relation), relation)

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        if self._memo is not None and self.node_emb.weight.numel() <= _REMEMBERED_NUMBERS:
            return self.match(query.vector, self.remember("entities", self.entity_embeddings)[candidates])
        return self.match(query.vector, self.entities(candidates))

    def score_relations(self, head: Tensor, tail: Tensor) -> Tensor:
        return self.match(self.unmove(head, tail), self.every_relation())

    def entity_embeddings(self) -> Tensor:
        return self.entities(slice(None))


def _conjugate(z: Tensor) -> Tensor:
    real, imaginary = z.chunk(2, -1)
    return torch.cat([real, -imaginary], -1)


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    (a_re, a_im), (b_re, b_im) = a.chunk(2, -1), b.chunk(2, -1)
    return torch.cat([a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re], -1)


def _cubed_modulus(z: Tensor) -> Tensor:
    real, imaginary = (z * z).chunk(2, -1)
    square = real + imaginary + 1e-20
    return (square * square.sqrt()).sum(-1).mean()


def _minus_root(square: Tensor) -> Tensor:
    if square.requires_grad:
        return -square.clamp(min=1e-12).sqrt()
    return square.clamp_(min=1e-12).sqrt_().neg_()


def _minus_distance(vector: Tensor, table: Tensor, p: float) -> Tensor:
    if table.dim() == 3:
        return -torch.linalg.vector_norm(vector[:, None] - table, p, dim=-1)
    if p != 2:
        return -manhattan.distances(vector, table, p)
    with torch.autocast(vector.device.type, enabled=False):  # The subtraction needs every digit.
        square = inner(-2 * vector, table).add_(torch.linalg.vector_norm(table, dim=1).square())
        return _minus_root(square.add_(vector.square().sum(1, keepdim=True)))


class DistMult(ClassicModel, kge.DistMult):
    """PyG's ``DistMult``, with reciprocal relations and the N3 penalty (Lacroix et al., 2018)."""

    def penalty(self, query: Query) -> Tensor:
        # The batch's tails are the heads of its inverses.
        return (2 * query.entity.abs() ** 3 + query.extra.abs() ** 3).sum(-1).mean()


class ComplEx(ClassicModel, kge.ComplEx):
    """PyG's ``ComplEx``, with reciprocal relations and the N3 penalty (Lacroix et al., 2018)."""

    def stored_relations(self, rel: Tensor) -> Tensor:
        return torch.cat([self.rel_emb(rel), self.rel_emb_im(rel)], -1)

    def inverse(self, relation: Tensor) -> Tensor:
        return _conjugate(relation)

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return _multiply(entity, relation)

    def unmove(self, head: Tensor, tail: Tensor) -> Tensor:
        return _multiply(_conjugate(head), tail)

    def penalty(self, query: Query) -> Tensor:
        return 2 * _cubed_modulus(query.entity) + _cubed_modulus(query.extra)


class TransE(ClassicModel, kge.TransE):
    """PyG's ``TransE``, with reciprocal relations."""

    def entities(self, candidates: Candidates) -> Tensor:
        return F.normalize(rows(self.node_emb, candidates), p=self.p_norm, dim=-1)

    def inverse(self, relation: Tensor) -> Tensor:
        return -relation

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity + relation

    def unmove(self, head: Tensor, tail: Tensor) -> Tensor:
        return tail - head

    def match(self, vector: Tensor, table: Tensor) -> Tensor:
        return _minus_distance(vector, table, self.p_norm)

    def entity_distances(self, index: int) -> Tensor:
        table = self.entity_embeddings()
        return torch.cdist(table[index, None], table, self.p_norm)[0]


class RotatE(ClassicModel, kge.RotatE):
    """PyG's ``RotatE``, with reciprocal relations."""

    def stored_relations(self, rel: Tensor) -> Tensor:
        angle = self.rel_emb(rel)
        return torch.cat([angle.cos(), angle.sin()], -1)

    inverse = ComplEx.inverse
    move = ComplEx.move

    def match(self, vector: Tensor, table: Tensor) -> Tensor:
        return _minus_distance(vector, table, 2).add_(self.margin)

    def score_relations(self, head: Tensor, tail: Tensor) -> Tensor:
        square = (head * head + tail * tail).sum(1, keepdim=True)
        cross = inner(_multiply(_conjugate(head), tail), self.every_relation())
        return self.margin + _minus_root(square - 2 * cross)

    def entity_distances(self, index: int) -> Tensor:
        table = self.entity_embeddings()
        return torch.cdist(table[index, None], table)[0]
