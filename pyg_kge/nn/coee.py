"""CoEE, the Euclidean counterpart of CoPE."""

import torch
from torch import Tensor

from .base import Candidates, Query
from .composition import CompositionModel


class CoEE(CompositionModel):
    r"""Eq. 9 of Zeb et al. (2024), `CoPE <https://doi.org/10.1016/j.ins.2024.120197>`_:

    .. math::
        -\| \sigma(W [e_s ; r_s] + b) - (e_o + r_o) \|^2 + b_s + b_o

    See :class:`CompositionModel` for the arguments.
    """

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        distinct, slot = self.distinct(rel)
        subject, shift = self.rel_emb(distinct).chunk(2, 1)
        entity = self.node_emb(head)
        return Query(head, rel, entity, self.project(entity, rel, subject, slot).to(shift.dtype), (shift, slot))

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        shift, slot = query.extra
        with torch.autocast(slot.device.type, enabled=False):
            centre = query.vector - shift.index_select(0, slot)
            dots, _, _, square = self.dots(2 * centre, shift, slot, candidates)
            head_bias, loop_bias = self.biases(query.head, query.rel)
            tail, tail_bias = self.tails(candidates)
            scores = (dots + (tail_bias - square)).add_((head_bias - centre.square().sum(1))[:, None])
            return scores if self.loop_bias is None else scores + loop_bias[:, None] * (tail == query.head[:, None])

    def entity_distances(self, index: int) -> Tensor:
        return torch.cdist(self.node_emb.weight[index, None], self.node_emb.weight)[0]
