"""CoPE: composition-based Poincaré embeddings."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from . import poincare
from .base import Candidates, Query, inner, rows
from .composition import ACTIVATIONS, CompositionModel
from .kernels import radial
from .kernels.closeness import closeness
from .kernels.gather import gather_dots
from .kernels.product import linear

VARIANTS = (None, "A", "C", "M")


class _Lifted(NamedTuple):
    """Queries on the hyperboloid, in the terms of :func:`closeness`."""

    x: Tensor
    q: Tensor  # One row a distinct relation; a tangent vector for CoPE-C and CoPE-M.
    slot: Tensor
    scalars: Tensor


class CoPE(CompositionModel):
    r"""Eq. 13 of Zeb et al. (2024), `CoPE <https://doi.org/10.1016/j.ins.2024.120197>`_:

    .. math::
        -d_\mathbb{B}(\exp_0(\sigma(W [e_s ; \log_0 q_s] + b)), \exp_0(e_o) \oplus q_o)^2 + b_s + b_o

    Args:
        variant: ``"A"`` adds on both sides (Eq. 18), ``"C"`` projects both sides (Eq. 19), and ``"M"``
            multiplies the object by the relation.
        curvature: The ball has curvature ``-curvature``.
        learn_curvature: Makes it a parameter.

    See :class:`CompositionModel` for the other arguments.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        variant: str | None = None,
        curvature: float = 1.0,
        learn_curvature: bool = False,
        activation: str = "relu",
        gates: bool = False,
        loop_bias: bool = False,
        dropout: float = 0.0,
        reflect: bool = False,
        sparse: bool = False,
    ) -> None:
        super().__init__(
            num_nodes, num_relations, hidden_channels, activation, gates, loop_bias, dropout, reflect, sparse
        )
        if variant not in VARIANTS:
            raise ValueError(f"Unknown variant {variant!r}: use 'A', 'C', 'M' or None.")
        if not curvature > 0:
            raise ValueError("curvature must be positive. CoEE is the flat model.")
        if variant == "A":
            if gates or dropout or reflect:
                raise ValueError("CoPE-A has no projection, so gates, dropout and reflect do not apply.")
            del self.entity_lin, self.rel_lin
        self.variant, self.initial_curvature = variant, curvature
        self.log_curvature = Parameter(torch.tensor(math.log(curvature))) if learn_curvature else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.log_curvature is not None:
            torch.nn.init.constant_(self.log_curvature, math.log(self.initial_curvature))

    @property
    def curvature(self) -> Tensor | float:
        return self.initial_curvature if self.log_curvature is None else self.log_curvature.exp()

    def _scaled(self, x: Tensor, power: float) -> Tensor:
        """Multiplies by a power of the curvature, which moves between this ball and the unit one."""
        return x if self.log_curvature is None and self.initial_curvature == 1 else x * self.curvature**power

    def _relations(self, rel: Tensor, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Returns each relation's subject half as a tangent vector, and its object half as in :class:`_Lifted`."""
        relation = self._scaled(self.rel_emb(rel).to(dtype), 0.5)
        q_s, q_o, m_o = radial.relation_halves(relation)
        if self.variant in ("C", "M"):
            q_o = self._scaled(poincare.unlift(q_o, m_o), -0.5)
        return self._scaled(q_s, -0.5), q_o, m_o

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        entity = self.node_emb(head)
        # A CPU redoes its few imprecise scores in float64. Finding them would stall a GPU, so it starts there.
        dtype = torch.float64 if entity.is_cuda else entity.dtype
        with torch.autocast(head.device.type, enabled=False):
            distinct, slot = self.distinct(rel)
            if self._memo is None:
                q_s, q_o, m_o = self._relations(distinct, dtype)
            else:
                every = torch.arange(2 * self.num_relations, device=rel.device)
                table = self.remember("relations", lambda: self._relations(every, dtype))
                q_s, q_o, m_o = (part.index_select(0, distinct) for part in table)
            if self.variant == "A":
                moved = poincare.boost(*self._lift(entity.double()), *self._lift(q_s.index_select(0, slot).double()))
                tangent = self._scaled(poincare.unlift(*moved), -0.5).to(entity.dtype)
            else:
                tangent = self.project(entity, rel, q_s.to(entity.dtype), slot)
            return Query(head, rel, entity, tangent, self._lifted(head, rel, tangent, q_o, m_o, slot))

    def _lift(self, tangent: Tensor) -> tuple[Tensor, Tensor]:
        tangent = self._scaled(tangent, 0.5)
        stretch, excess = radial.lift(poincare.squared_norm(tangent))
        return tangent * stretch, excess

    def _lifted(self, head: Tensor, rel: Tensor, tangent: Tensor, q: Tensor, m_q: Tensor, slot: Tensor) -> _Lifted:
        x, m_x = self._lift(tangent.to(q.dtype))
        if self.variant in ("C", "M"):  # Their objects are tangent vectors: nothing is added to them.
            m_q = xq = torch.zeros_like(m_x[:, 0])
        else:
            m_q, xq = m_q[:, 0].gather(0, slot), torch.linalg.vecdot(x, q.index_select(0, slot))
        biases = [self._scaled(bias.to(q.dtype), 1) for bias in self.biases(head, rel)]
        return _Lifted(x, q, slot, torch.stack([m_x[:, 0], m_q, xq, *biases], 1))

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        with torch.autocast(query.head.device.type, enabled=False):
            scores, imprecise = self._closeness(query.head, query.extra, candidates)
            if imprecise:
                row, column = scores.isposinf().nonzero().unbind(1)
                tail = self.tails(candidates)[0].expand_as(scores)[row, column]
                redone = [self._in_float64(query, *part) for part in zip(row.split(2**14), tail.split(2**14))]
                scores = scores.index_put((row, column), torch.cat(redone).to(scores.dtype))
            return self._scaled(scores, -1).to(query.vector.dtype)

    def _in_float64(self, query: Query, row: Tensor, tail: Tensor) -> Tensor:
        head, rel = query.head[row], query.rel[row]
        distinct, slot = self.distinct(rel)
        _, q, m_q = self._relations(distinct, torch.float64)
        lifted = self._lifted(head, rel, query.vector.index_select(0, row), q, m_q, slot)
        return self._closeness(head, lifted, tail[:, None])[0][:, 0]

    def _closeness(self, head: Tensor, lifted: _Lifted, candidates: Candidates) -> tuple[Tensor, bool]:
        x, q, slot, scalars = lifted
        tail, tail_bias = self.tails(candidates)
        if self.variant in ("C", "M"):
            xe, square = self._object_dots(x, q, slot, candidates)
            qe, slot = xe.new_zeros(1, xe.size(1)), torch.zeros_like(slot)
            tail, tail_bias = tail.expand_as(xe), tail_bias.expand_as(xe)
        else:
            xe, qe, slot, square = self.dots(x, q, slot, candidates)

        def describe(square: Tensor, bias: Tensor) -> Tensor:
            stretch, excess = radial.lift(self._scaled(square, 1))
            return torch.stack([self._scaled(stretch, 0.5), excess, self._scaled(bias.to(x.dtype), 1)])

        if self._memo is not None and isinstance(candidates, slice) and self.variant in (None, "A"):
            every = self.remember("entities", lambda: describe(self.squared_norms(x.dtype)[None], self.tail_bias[None]))
            return closeness(xe, qe, slot, scalars, head, every[..., candidates], tail)
        return closeness(xe, qe, slot, scalars, head, describe(square, tail_bias), tail)

    def _object_dots(self, x: Tensor, q: Tensor, slot: Tensor, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Returns <x, y> and |y|², each ``[B, K]``, for the tangent objects y of CoPE-C and CoPE-M."""
        index = candidates if isinstance(candidates, Tensor) and candidates.dim() == 2 else None
        if index is not None and index.numel() > self.num_nodes and not self.node_emb.sparse:
            table = self.node_emb.weight.to(x.dtype)
        else:
            table = rows(self.node_emb, candidates).to(x.dtype).flatten(0, -2)
            index = None if index is None else torch.arange(len(table), device=x.device).view_as(index)
        if self.variant == "M":
            q = q.index_select(0, slot)
            if index is None:
                return linear(x * q, table), linear(q * q, table * table)
            return gather_dots(x * q, x, table, index)[0], gather_dots(q * q, x, table * table, index)[0]
        table = linear(table, self.entity_lin.weight.to(x.dtype))
        shift = linear(q, self.rel_lin.weight.to(x.dtype), self.rel_lin.bias.to(x.dtype))
        activation = ACTIVATIONS[self.activation]
        if index is not None and self.activation == "relu":
            xe, _, squares = gather_dots(x, shift.index_select(0, slot), table, index, rectify=True)
            return xe, squares
        if index is not None:
            y = activation(torch.nn.functional.embedding(index, table) + shift.index_select(0, slot)[:, None])
            return (y @ x[..., None])[..., 0], torch.linalg.vector_norm(y, dim=-1).square()
        xe, square = x.new_empty(len(x), len(table)), []
        for place, one_shift in enumerate(shift):
            y, members = activation(table + one_shift), slot == place
            xe[members] = inner(x[members], y)
            square.append(torch.linalg.vector_norm(y, dim=-1).square())
        return xe, torch.stack(square).index_select(0, slot)

    def entity_embeddings(self) -> Tensor:
        """Returns the entities' coordinates in the ball, whose radius is ``curvature ** -0.5``."""
        return self._scaled(poincare.exp0(self._scaled(self.node_emb.weight, 0.5)), -0.5)

    def entity_distances(self, index: int) -> Tensor:
        def point(tangent: Tensor) -> Tensor:
            return poincare.exp0(self._scaled(tangent.double(), 0.5))

        centre, blocks = point(self.node_emb.weight[index]), self.node_emb.weight.split(2**14)
        return self._scaled(torch.cat([poincare.distance(centre, point(block)) for block in blocks]), -0.5)
