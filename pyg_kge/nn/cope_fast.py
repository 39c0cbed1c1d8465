"""CoPE's scores from inner products, without building any object.

Everything is scaled to the unit ball and held on the hyperboloid: see ``kernels/closeness.py``.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels import hyperboloid, radial
from ..kernels.closeness import Terms, closeness, plain_closeness
from ..kernels.devices import full_precision, needs_fixed_shapes
from ..kernels.gather import gather_dots
from ..kernels.indexing import Candidates, as_indices, distinct_keys
from ..kernels.product import linear
from .base import rows
from .composition import ACTIVATIONS, CompositionModel, Products
from .inference import cached
from .poincare import Curvature
from .query import Query

_DISTANCE_BLOCK = 2**14
# A distance that loses more of its terms than this is done again, in float64.
_CANCELLED = 0.01


class Relations(NamedTuple):
    """A batch's relations, each once. Query ``i`` has row ``slot[i]``."""

    subject_half: Tensor  # log0(q_s)
    q: Tensor  # q_o on the hyperboloid: its vector, and its m.
    m_q: Tensor
    slot: Tensor


class Lifted(NamedTuple):
    """Queries on the hyperboloid, as :class:`Terms` needs them."""

    x: Tensor
    q: Tensor
    slot: Tensor
    scalars: Tensor

    def to(self, dtype: torch.dtype) -> "Lifted":
        return Lifted(self.x.to(dtype), self.q.to(dtype), self.slot, self.scalars.to(dtype))


@dataclass
class CoPEQuery(Query):
    """Its ``vector`` is the subject, in the tangent space."""

    lifted: Lifted


class FastCoPE:
    """Eq. 13: the subject is projected, and the relation is added to the object."""

    def __init__(self, model: CompositionModel, curvature: Curvature) -> None:
        self.model, self.curvature = model, curvature

    def scaled(self, x: Tensor, power: float) -> Tensor:
        """Multiplies by a power of the curvature, to move between this ball and the unit one."""
        is_unit_ball = not isinstance(self.curvature, Tensor) and self.curvature == 1
        return x if is_unit_ball else x * self.curvature**power

    def lift(self, tangent: Tensor) -> tuple[Tensor, Tensor]:
        tangent = self.scaled(tangent, 0.5)
        stretch, excess = radial.lift(hyperboloid.squared_norm(tangent))
        return tangent * stretch, excess

    def unlift(self, vector: Tensor, excess: Tensor) -> Tensor:
        return self.scaled(hyperboloid.unlift(vector, excess), -0.5)

    def relations(self, rel: Tensor, dtype: torch.dtype) -> Relations:
        distinct, slot = distinct_keys(rel)
        relation = self.scaled(self.model.rel_emb(distinct).to(dtype), 0.5)
        subject_half, q, m_q = radial.relation_halves(relation)
        return Relations(self.scaled(subject_half, -0.5), q, m_q, slot)

    # The three steps in which the variants differ.

    def subject(self, entity: Tensor, rel: Tensor, relations: Relations) -> Tensor:
        """Returns the subject as a tangent vector."""
        half = relations.subject_half.to(entity.dtype)
        return self.model.compose_batch(entity, rel, half, relations.slot)

    def object_terms(self, x: Tensor, relations: Relations) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what :meth:`products` needs of the relations, and each query's m_q and <X, Q>."""
        _, q, m_q, slot = relations
        return q, m_q[:, 0].gather(0, slot), torch.linalg.vecdot(x, q.index_select(0, slot))

    def products(self, lifted: Lifted, candidates: Candidates) -> Products:
        return self.model.products(lifted.x, lifted.q, lifted.slot, candidates)

    # What they share.

    def encode(self, head: Tensor, rel: Tensor) -> CoPEQuery:
        entity = self.model.node_emb(head)
        # With fixed shapes, every query has pairs to redo in float64, so it is lifted so at once.
        dtype = torch.float64 if needs_fixed_shapes(head.device) else entity.dtype
        with full_precision(head.device):
            relations = self.relations(rel, dtype)
            subject = self.subject(entity, rel, relations)
            return CoPEQuery(
                head, rel, entity, subject, self._lifted(head, rel, subject, relations)
            )

    def _lifted(self, head: Tensor, rel: Tensor, subject: Tensor, relations: Relations) -> Lifted:
        x, m_x = self.lift(subject.to(relations.q.dtype))
        q, m_q, xq = self.object_terms(x, relations)
        biases = [self.scaled(bias.to(x.dtype), 1) for bias in self.model.query_biases(head, rel)]
        return Lifted(x, q, relations.slot, torch.stack([m_x[:, 0], m_q, xq, *biases], 1))

    def score(self, query: CoPEQuery, candidates: Candidates) -> Tensor:
        with full_precision(query.head.device):
            terms = self._terms(query.head, query.lifted.to(query.vector.dtype), candidates)
            return self.scaled(closeness(terms, partial(self._in_float64, query)), -1)

    def _in_float64(self, query: CoPEQuery, row: Tensor | None, tails: Tensor) -> Tensor:
        if row is None:
            return plain_closeness(self._terms(query.head, query.lifted.to(torch.float64), tails))
        head, rel, subject = query.head[row], query.rel[row], query.vector.index_select(0, row)
        lifted = self._lifted(head, rel, subject, self.relations(rel, torch.float64))
        return plain_closeness(self._terms(head, lifted, tails))

    def _terms(self, head: Tensor, lifted: Lifted, candidates: Candidates) -> Terms:
        products = self.products(lifted, candidates)
        tail, bias = self.model.tails(candidates)
        tail, bias = tail.expand_as(products.square), bias.expand_as(products.square)
        xe, qe, slot, square = products
        describe = partial(self._entity_terms, square, bias)
        same_for_every_batch = isinstance(candidates, slice) and len(square) < len(xe)
        entities = (
            cached(self.model, str(candidates), describe) if same_for_every_batch else describe()
        )
        return Terms(xe, qe, slot, lifted.scalars, head, entities, tail)

    def _entity_terms(self, square: Tensor, bias: Tensor) -> Tensor:
        stretch, excess = radial.lift(self.scaled(square, 1))
        bias = self.scaled(bias.to(square.dtype), 1)
        return torch.stack([self.scaled(stretch, 0.5), excess, bias])

    def entity_distances(self, index: int) -> Tensor:
        table = rows(self.model.node_emb, slice(None))

        def excesses(centre: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
            """Returns cosh(distance) - 1, and the size of the two terms that it subtracts."""
            x, m_x = self.lift(centre[None])
            dots, _, square = gather_dots(x, x, table, entities[None])[:, 0]
            stretch, m = radial.lift(self.scaled(square, 1))
            size = m * (1 + m_x[0]) + m_x[0]
            return size - self.scaled(stretch, 0.5) * dots, size

        every = as_indices(slice(None), len(table), table.device)
        excess, size = excesses(table[index], every)
        for close in every[excess < _CANCELLED * size].split(_DISTANCE_BLOCK):
            excess[close] = excesses(table[index].double(), close)[0].to(excess.dtype)
        return self.scaled(hyperboloid.arcosh1p(excess), -0.5)


class FastCoPEA(FastCoPE):
    """Eq. 18: the relation is added to the subject too."""

    def subject(self, entity: Tensor, rel: Tensor, relations: Relations) -> Tensor:
        half = relations.subject_half.index_select(0, relations.slot)
        moved = hyperboloid.boost(*self.lift(entity.double()), *self.lift(half.double()))
        return self.unlift(*moved).to(entity.dtype)


class _TangentObjects(FastCoPE):
    """The object y is composed in the tangent space, and nothing is added to it."""

    def object_terms(self, x: Tensor, relations: Relations) -> tuple[Tensor, Tensor, Tensor]:
        zeros = x.new_zeros(len(x))
        return self.unlift(relations.q, relations.m_q), zeros, zeros

    def with_shared(self, lifted: Lifted, table: Tensor) -> tuple[Tensor, Tensor]:
        """Returns <x, y> and |y|², each ``[B, K]``, for the candidates ``table [K, d]``."""
        raise NotImplementedError

    def with_own(self, lifted: Lifted, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """The same for each query's own candidates ``table[index]``."""
        raise NotImplementedError

    def products(self, lifted: Lifted, candidates: Candidates) -> Products:
        embedding, dtype = self.model.node_emb, lifted.x.dtype
        if isinstance(candidates, slice) or candidates.dim() == 1:
            xy, square = self.with_shared(lifted, rows(embedding, candidates).to(dtype))
        elif candidates.numel() > embedding.num_embeddings and not embedding.sparse:
            xy, square = self.with_own(lifted, rows(embedding, slice(None)).to(dtype), candidates)
        else:
            table = embedding(candidates.flatten()).to(dtype)
            index = torch.arange(len(table), device=table.device).view_as(candidates)
            xy, square = self.with_own(lifted, table, index)
        return Products(xy, xy.new_zeros(1, xy.size(1)), torch.zeros_like(lifted.slot), square)


class FastCoPEM(_TangentObjects):
    """The object is ``e_o * log0(q_o)``."""

    def with_shared(self, lifted: Lifted, table: Tensor) -> tuple[Tensor, Tensor]:
        q = lifted.q.index_select(0, lifted.slot)
        return linear(lifted.x * q, table), linear(q * q, table * table)

    def with_own(self, lifted: Lifted, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        x, q = lifted.x, lifted.q.index_select(0, lifted.slot)
        xy = gather_dots(x * q, x, table, index)[0]
        return xy, gather_dots(q * q, x, table * table, index)[0]


class FastCoPEC(_TangentObjects):
    """Eq. 19: the object is projected too."""

    def _two_parts(self, lifted: Lifted, table: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the entities' and the relations' parts of ``W [e ; r] + b``."""
        entity_lin, rel_lin, dtype = self.model.entity_lin, self.model.rel_lin, table.dtype
        entities = linear(table, entity_lin.weight.to(dtype))
        return entities, linear(lifted.q, rel_lin.weight.to(dtype), rel_lin.bias.to(dtype))

    def with_shared(self, lifted: Lifted, table: Tensor) -> tuple[Tensor, Tensor]:
        x = lifted.x
        if needs_fixed_shapes(x.device):
            every = as_indices(slice(None), len(table), x.device)
            return self.with_own(lifted, table, every.expand(len(x), -1))
        entities, shifts = self._two_parts(lifted, table)
        xy, squares = x.new_empty(len(x), len(table)), []
        for number, shift in enumerate(shifts):  # The objects are built once a relation.
            y, queries = ACTIVATIONS[self.model.activation](entities + shift), lifted.slot == number
            xy[queries] = linear(x[queries], y)
            squares.append(y.norm(dim=-1).square())
        return xy, torch.stack(squares).index_select(0, lifted.slot)

    def with_own(self, lifted: Lifted, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        entities, shifts = self._two_parts(lifted, table)
        shift = shifts.index_select(0, lifted.slot)
        if self.model.activation == "relu":
            xy, _, square = gather_dots(lifted.x, shift, entities, index, rectify=True)
            return xy, square
        y = ACTIVATIONS[self.model.activation](F.embedding(index, entities) + shift[:, None])
        return (y @ lifted.x[..., None])[..., 0], y.norm(dim=-1).square()
