"""What CoPE and CoEE share: their parameters, the projection, and products with entities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Parameter, init

from ..kernels.devices import is_host
from ..kernels.dropout import dropout
from ..kernels.gather import gather_dots
from ..kernels.indexing import Candidates, as_indices
from ..kernels.product import linear
from .base import Q, QueryModel, rows
from .inference import cached, in_inference
from .objective import Objective

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "tanh": torch.tanh,
    "none": lambda x: x,
}


class Products(NamedTuple):
    """The candidates' inner products with the queries, with the relations, and with themselves."""

    with_query: Tensor  # [B, K]
    with_relation: Tensor  # [?, K], with query i in row slot[i]
    slot: Tensor
    square: Tensor  # [1 or B, K]


class CompositionModel(QueryModel[Q]):
    """Holds W as two blocks, so that a relation's part is computed once for all its queries.

    See :class:`CoPE` for the arguments.
    """

    objective = Objective("bce", negatives=50)
    entity_parameters = ("node_emb", "head_bias", "tail_bias")
    relation_parameters = ("rel_emb", "gates", "loop_bias")
    shared_parameters = ("entity_lin", "rel_lin", "log_curvature")

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        activation: str = "relu",
        gates: bool = False,
        loop_bias: bool = False,
        dropout: float = 0.0,
        reflect: bool = False,
        sparse: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, 2 * hidden_channels)
        if activation not in ACTIVATIONS:
            raise ValueError(f"Unknown activation {activation!r}: use {', '.join(ACTIVATIONS)}.")
        self.activation, self.dropout, self.reflect = activation, dropout, reflect
        self.entity_lin = Linear(hidden_channels, hidden_channels, bias=False)
        self.rel_lin = Linear(hidden_channels, hidden_channels)
        self.head_bias = Parameter(torch.empty(num_nodes))
        self.tail_bias = Parameter(torch.empty(num_nodes))
        self.gates = Parameter(torch.empty_like(self.rel_emb.weight)) if gates else None
        self.loop_bias = Parameter(torch.empty(2 * num_relations)) if loop_bias else None
        CompositionModel.reset_parameters(self)

    def reset_parameters(self) -> None:
        init.xavier_normal_(self.node_emb.weight)
        init.xavier_normal_(self.rel_emb.weight)
        for bias in (self.head_bias, self.tail_bias, self.loop_bias):
            if bias is not None:
                init.zeros_(bias)
        if hasattr(self, "entity_lin"):
            self._reset_projection()

    def _reset_projection(self) -> None:
        deviation = (2 / (3 * self.hidden_channels)) ** 0.5  # Xavier's, for the whole [d, 2d].
        init.normal_(self.entity_lin.weight, std=deviation)
        init.normal_(self.rel_lin.weight, std=deviation)
        init.zeros_(self.rel_lin.bias)
        if self.gates is not None:
            # Each relation starts as its own diagonal map, and W as no mixing, which learns better.
            init.ones_(self.gates)
            init.normal_(self.gates[:, : self.hidden_channels])
            init.eye_(self.entity_lin.weight)
        elif self.reflect:
            init.eye_(self.entity_lin.weight)
            self.entity_lin.weight.detach()[::2].neg_()

    def arguments(self) -> dict[str, Any]:
        extensions = {"gates": self.gates is not None, "loop_bias": self.loop_bias is not None}
        return super().arguments() | extensions

    def sparse_parameters(self) -> list[Tensor]:
        biases: list[Tensor] = [self.head_bias, self.tail_bias] if self.node_emb.sparse else []
        return super().sparse_parameters() + biases

    def compose(self, e: Tensor, r: Tensor, rel: Tensor | None = None) -> Tensor:
        r"""Returns :math:`\sigma(W [e ; r] + b)`, plainly. With ``rel``, between its gates."""
        weight = torch.cat([self.entity_lin.weight, self.rel_lin.weight], 1)

        def affine(e: Tensor) -> Tensor:
            return F.linear(torch.cat(torch.broadcast_tensors(e, r), -1), weight, self.rel_lin.bias)

        if self.gates is None or rel is None:
            return ACTIVATIONS[self.activation](affine(e))
        before, after = self.gates[rel].chunk(2, -1)
        return ACTIVATIONS[self.activation](affine(e * before) * after)

    def bias(self, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
        """Returns :math:`b_s + b_o`, plainly, with any loop bias."""
        total = self.head_bias[head] + self.tail_bias[tail]
        return total if self.loop_bias is None else total + self.loop_bias[rel] * (head == tail)

    def compose_batch(self, entity: Tensor, rel: Tensor, halves: Tensor, slot: Tensor) -> Tensor:
        """:meth:`compose` with dropout, where query ``i`` has the relation ``halves[slot[i]]``."""
        entity = dropout(entity, self.dropout, self.training)
        if self.gates is not None:
            before, after = self.gates.index_select(0, rel).chunk(2, 1)
            entity = entity * before
        shift = linear(halves, self.rel_lin.weight, self.rel_lin.bias)
        x = linear(entity, self.entity_lin.weight) + shift.index_select(0, slot)
        return ACTIVATIONS[self.activation](x if self.gates is None else x * after)

    def query_biases(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the head's bias and the bias for ``tail == head``, each ``[B]``."""
        head_bias = self.head_bias.gather(0, head, sparse_grad=self.node_emb.sparse)
        if self.loop_bias is None:
            return head_bias, torch.zeros_like(head_bias)
        return head_bias, self.loop_bias.gather(0, rel)

    def tails(self, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Returns the candidates' indices and biases, each ``[1 or B, K]``."""
        index = torch.atleast_2d(as_indices(candidates, self.num_nodes, self.tail_bias.device))
        if isinstance(candidates, slice):
            return index, self.tail_bias[candidates][None]
        bias = self.tail_bias.gather(0, index.flatten(), sparse_grad=self.node_emb.sparse)
        return index, bias.view_as(index)

    def squared_norms(self) -> Tensor:
        """Returns every entity's, ``[N]``."""
        return cached(self, "squares", lambda: rows(self.node_emb, slice(None)).norm(dim=1) ** 2)

    def products(
        self, vector: Tensor, halves: Tensor, slot: Tensor, candidates: Candidates
    ) -> Products:
        """Multiplies the candidates by ``vector [B, d]``, by ``halves[slot]`` and by themselves."""
        if len(vector) == 1 and is_host(vector.device):  # Gathering then beats a matrix product.
            candidates = self.tails(candidates)[0]
        if isinstance(candidates, Tensor) and candidates.dim() == 2:
            table, sparse = rows(self.node_emb, slice(None)), self.node_emb.sparse
            own_half = halves.index_select(0, slot)
            first, second, square = gather_dots(vector, own_half, table, candidates, sparse)
            return Products(first, second, torch.arange(len(slot), device=slot.device), square)
        table = rows(self.node_emb, candidates).to(vector.dtype)
        if not in_inference():
            square = torch.linalg.vecdot(table, table)
            return Products(linear(vector, table), linear(halves, table), slot, square[None])
        # One product reads the table once. Training keeps two, whose gradients need no joining.
        both = linear(torch.cat([vector, halves]), table)
        square = self.squared_norms()[candidates]
        return Products(both[: len(vector)], both[len(vector) :], slot, square[None])
