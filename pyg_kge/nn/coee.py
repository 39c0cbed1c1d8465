"""CoEE, the Euclidean counterpart of CoPE (Zeb et al., 2024)."""

from dataclasses import dataclass

from torch import Tensor

from ..kernels.devices import full_precision
from ..kernels.indexing import Candidates, distinct_keys
from .composition import CompositionModel
from .distances import distances_from
from .query import Query


def reference_score(model: "CoEE", head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
    """Eq. 9, step by step. ``model.score`` gives the same numbers faster."""
    e_s, e_o = model.node_emb(head), model.node_emb(tail)
    r_s, r_o = model.rel_emb(rel).chunk(2, -1)
    subject, obj = model.compose(e_s, r_s, rel), e_o + r_o
    return -(subject - obj).square().sum(-1) + model.bias(head, rel, tail)


@dataclass
class CoEEQuery(Query):
    r_o: Tensor  # Query i's is row slot[i].
    slot: Tensor


class CoEE(CompositionModel[CoEEQuery]):
    r"""Eq. 9 of Zeb et al. (2024), `CoPE <https://doi.org/10.1016/j.ins.2024.120197>`_.

    .. math::
        -\| \sigma(W [e_s ; r_s] + b) - (e_o + r_o) \|^2 + b_s + b_o

    Args:
        num_nodes, num_relations, hidden_channels, activation, gates, loop_bias, dropout, reflect,
            sparse: As for :class:`CoPE`.

    Example:
        >>> model = CoEE(num_nodes=100, num_relations=5, hidden_channels=16)
        >>> model(torch.tensor([0, 1]), torch.tensor([2, 2]), torch.tensor([3, 4])).shape
        torch.Size([2])
    """

    fixed_shapes = True

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> CoEEQuery:
        relations, slot = distinct_keys(rel)
        r_s, r_o = self.rel_emb(relations).chunk(2, 1)
        entity = self.node_emb(head)
        subject = self.compose_batch(entity, rel, r_s, slot).to(r_o.dtype)
        return CoEEQuery(head, rel, entity, subject, r_o, slot)

    def score(self, query: CoEEQuery, candidates: Candidates = slice(None)) -> Tensor:
        # With c = subject - r_o, the squared distance is |c|² - 2<c, e_o> + |e_o|².
        with full_precision(query.head.device):
            centre = query.vector - query.r_o.index_select(0, query.slot)
            products = self.products(2 * centre, query.r_o, query.slot, candidates)
            head_bias, loop_bias = self.query_biases(query.head, query.rel)
            tail, tail_bias = self.tails(candidates)
            scores = products.with_query + (tail_bias - products.square)
            scores += (head_bias - centre.square().sum(1))[:, None]
            if self.loop_bias is None:
                return scores
            return scores + loop_bias[:, None] * (tail == query.head[:, None])

    def entity_distances(self, index: int) -> Tensor:
        return distances_from(self.entity_embeddings(), index, 2)
