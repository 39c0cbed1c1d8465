"""The algebra of PyG's four models, in the form ``match(move(head, relation), tail)``.

A form holds no weights. It reads the tables of a PyG model, or of our subclass of one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..kernels import manhattan
from ..kernels.devices import full_precision
from ..kernels.indexing import Candidates
from .base import inner, rows
from .distances import cosine_distances, distances_from


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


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


def _inner(vector: Tensor, parts: list[Tensor]) -> Tensor:
    """The inner products with ``joined(parts)``, without joining them."""
    if len(parts) == 1:
        return inner(vector, parts[0])
    real, imaginary = vector.chunk(2, -1)
    return inner(real, parts[0]) + inner(imaginary, parts[1])


def _minus_root(square: Tensor) -> Tensor:
    if square.requires_grad:
        return -square.clamp(min=1e-12).sqrt()
    return square.clamp_(min=1e-12).sqrt_().neg_()


def _minus_distance(vector: Tensor, parts: list[Tensor], p: float) -> Tensor:
    if parts[0].dim() == 3:
        return -torch.linalg.vector_norm(vector[:, None] - joined(parts), p, dim=-1)
    if p != 2:
        return -manhattan.distances(vector, joined(parts), p)
    with full_precision(vector.device):  # The subtraction needs every digit.
        square = _inner(-2 * vector, parts)
        for part in parts:
            square += torch.linalg.vector_norm(part, dim=1).square()
        return _minus_root(square.add_(vector.square().sum(1, keepdim=True)))


class Form:
    """Complex vectors are held as their real parts and then their imaginary ones."""

    def __init__(self, model: KGEModel) -> None:
        self.model = model

    def entities(self, candidates: Candidates) -> list[Tensor]:
        """Returns the candidates' rows of each table of entities."""
        return [rows(self.model.node_emb, candidates)]

    def relations(self, rel: Tensor) -> Tensor:
        return self.model.rel_emb(rel)

    def inverse(self, relation: Tensor) -> Tensor:
        """Returns the relation that scores ``(t, h)`` as this one scores ``(h, t)``."""
        raise NotImplementedError

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        raise NotImplementedError

    def match(self, vector: Tensor, parts: list[Tensor]) -> Tensor:
        return _inner(vector, parts)

    def match_few(self, vector: Tensor, candidates: Candidates) -> Tensor:
        """Matches so few vectors that copying the candidates would cost more than the product."""
        return self.match(vector, self.entities(candidates))

    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        """Returns the score ``[B, 2R]`` of each relation between each pair."""
        raise NotImplementedError

    def n3(self, entity: Tensor, relation: Tensor) -> Tensor | None:
        """The N3 penalty (Lacroix et al., 2018), if the model has it.

        A batch's tails are the heads of its inverses, so each entity counts twice.
        """
        return None

    def distances(self, index: int) -> Tensor:
        """Returns each entity's distance from one, as the model compares them."""
        return cosine_distances(self.entities(slice(None)), index)


class DistMultForm(Form):
    def inverse(self, relation: Tensor) -> Tensor:
        return relation

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity * relation

    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        return inner(head * tail, relations)

    def n3(self, entity: Tensor, relation: Tensor) -> Tensor:
        return (2 * entity.abs() ** 3 + relation.abs() ** 3).sum(-1).mean()


class TransEForm(Form):
    def entities(self, candidates: Candidates) -> list[Tensor]:
        return [F.normalize(rows(self.model.node_emb, candidates), p=self.model.p_norm, dim=-1)]

    def inverse(self, relation: Tensor) -> Tensor:
        return -relation

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity + relation

    def match(self, vector: Tensor, parts: list[Tensor]) -> Tensor:
        return _minus_distance(vector, parts, self.model.p_norm)

    def match_few(self, vector: Tensor, candidates: Candidates) -> Tensor:
        if self.model.p_norm != 2:
            return super().match_few(vector, candidates)
        table = rows(self.model.node_emb, candidates)
        norms = torch.linalg.vector_norm(table, dim=-1)
        scale = norms.clamp(min=1e-12)  # As F.normalize has it.
        square = inner(-2 * vector, table) / scale + (norms / scale).square()
        return _minus_root(square + vector.square().sum(1, keepdim=True))

    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        return self.match(tail - head, [relations])

    def distances(self, index: int) -> Tensor:
        if self.model.p_norm != 2:
            return distances_from(self.entities(slice(None))[0], index, self.model.p_norm)
        # On the unit sphere, the cosine gives the distance, without normalising the table.
        table = rows(self.model.node_emb, slice(None))
        return (2 * cosine_distances([table], index)).clamp(min=0).sqrt()


class _ComplexForm(Form):
    def entities(self, candidates: Candidates) -> list[Tensor]:
        return [rows(self.model.node_emb, candidates), rows(self.model.node_emb_im, candidates)]

    def inverse(self, relation: Tensor) -> Tensor:
        return _conjugate(relation)

    def move(self, entity: Tensor, relation: Tensor) -> Tensor:
        return _multiply(entity, relation)

    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        return inner(_multiply(_conjugate(head), tail), relations)


class ComplExForm(_ComplexForm):
    def relations(self, rel: Tensor) -> Tensor:
        return torch.cat([self.model.rel_emb(rel), self.model.rel_emb_im(rel)], -1)

    def n3(self, entity: Tensor, relation: Tensor) -> Tensor:
        return 2 * _cubed_modulus(entity) + _cubed_modulus(relation)


class RotatEForm(_ComplexForm):
    def relations(self, rel: Tensor) -> Tensor:
        angle = self.model.rel_emb(rel)
        return torch.cat([angle.cos(), angle.sin()], -1)

    def match(self, vector: Tensor, parts: list[Tensor]) -> Tensor:
        return _minus_distance(vector, parts, 2).add_(self.model.margin)

    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        # A rotation keeps the head's norm, so only the inner product depends on it.
        norms = (head * head + tail * tail).sum(1, keepdim=True)
        products = super().match_relations(head, tail, relations)
        return self.model.margin + _minus_root(norms - 2 * products)

    def distances(self, index: int) -> Tensor:
        return torch.hypot(*(distances_from(part, index, 2) for part in self.entities(slice(None))))
