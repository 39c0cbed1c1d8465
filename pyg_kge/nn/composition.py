"""What CoPE and CoEE share: their parameters, the subject's projection, and inner products with entities."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Linear, Parameter

from .base import Candidates, QueryModel, rows
from .kernels.dropout import dropout
from .kernels.gather import gather_dots
from .kernels.product import linear
from .objective import Objective

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "tanh": torch.tanh, "none": lambda x: x}


class CompositionModel(QueryModel):
    r"""Holds :math:`W` as two blocks, so that a relation's part is computed once for all its queries.

    Args:
        activation: ``"relu"``, ``"tanh"`` or ``"none"``.
        gates: Not in the paper: per-relation diagonal gates before and after :math:`W`.
        loop_bias: Not in the paper: a per-relation bias for ``tail == head``.
        dropout: Not in the paper: dropout on the subject's embedding.
        reflect: Not in the paper: without gates, starts :math:`W` as a reflection of half of the coordinates,
            which suits symmetric relations and does not favour the subject itself.
        sparse: Gives the entities' embeddings and biases sparse gradients.
    """

    objective = Objective("bce", negatives=50)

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
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)
        if activation not in ACTIVATIONS:
            raise ValueError(f"Unknown activation {activation!r}: use {', '.join(ACTIVATIONS)}.")
        self.activation, self.dropout, self.reflect = activation, dropout, reflect
        self.rel_emb = Embedding(2 * num_relations, 2 * hidden_channels)
        self.entity_lin = Linear(hidden_channels, hidden_channels, bias=False)
        self.rel_lin = Linear(hidden_channels, hidden_channels)
        self.head_bias = Parameter(torch.empty(num_nodes))
        self.tail_bias = Parameter(torch.empty(num_nodes))
        self.gates = Parameter(torch.empty(2 * num_relations, 2 * hidden_channels)) if gates else None
        self.loop_bias = Parameter(torch.empty(2 * num_relations)) if loop_bias else None
        CompositionModel.reset_parameters(self)

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("lin.weight"):  # Xavier's deviation for the whole [d, 2d] matrix.
                torch.nn.init.normal_(parameter, std=(2 / (3 * self.hidden_channels)) ** 0.5)
            elif name.endswith("emb.weight"):
                torch.nn.init.xavier_normal_(parameter)
            else:
                torch.nn.init.constant_(parameter, float(name == "gates"))
        if self.gates is not None:
            # Each relation starts as its own diagonal map, and W as no mixing at all: it learns faster and better.
            torch.nn.init.normal_(self.gates[:, : self.hidden_channels])
            torch.nn.init.eye_(self.entity_lin.weight)
        elif self.reflect:
            torch.nn.init.eye_(self.entity_lin.weight).detach()[::2].neg_()

    def distinct(self, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the relations to compute on, and each query's place among them."""
        if rel.is_cpu or not torch.is_grad_enabled():
            return rel.unique(return_inverse=True)
        # Finding the distinct ones would stall a training step on an accelerator.
        return rel, torch.arange(len(rel), device=rel.device)

    def project(self, entity: Tensor, rel: Tensor, rel_vectors: Tensor, slot: Tensor) -> Tensor:
        r"""Returns :math:`\sigma(W [e ; r] + b)`, with query ``i``'s :math:`r` in ``rel_vectors[slot[i]]``."""
        entity = dropout(entity, self.dropout, self.training)
        if self.gates is not None:
            before, after = self.gates.index_select(0, rel).chunk(2, 1)
            entity = entity * before
        shift = linear(rel_vectors, self.rel_lin.weight, self.rel_lin.bias)
        x = linear(entity, self.entity_lin.weight) + shift.index_select(0, slot)
        return ACTIVATIONS[self.activation](x if self.gates is None else x * after)

    def biases(self, head: Tensor, rel: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the head's bias and the bias for ``tail == head``, each ``[B]``."""
        own = self.head_bias.gather(0, head, sparse_grad=self.node_emb.sparse)
        return own, torch.zeros_like(own) if self.loop_bias is None else self.loop_bias.gather(0, rel)

    def tails(self, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Returns the candidates' indices and biases, each ``[1 or B, K]``."""
        if isinstance(candidates, slice):
            index = torch.arange(*candidates.indices(self.num_nodes), device=self.tail_bias.device)
            return index[None], self.tail_bias[candidates][None]
        index = torch.atleast_2d(candidates)
        return index, self.tail_bias.gather(0, index.flatten(), sparse_grad=self.node_emb.sparse).view_as(index)

    def squared_norms(self, dtype: torch.dtype) -> Tensor:
        return self.remember("squares", lambda: torch.linalg.vector_norm(self.node_emb.weight, dim=1, dtype=dtype) ** 2)

    def dots(
        self, vector: Tensor, rel_vectors: Tensor, slot: Tensor, candidates: Candidates
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Multiplies the candidates by each query's vector, by its relation's, and by themselves.

        Returns ``[B, K]``; ``[?, K]`` and each query's row in it; and ``[1 or B, K]``.
        """
        weight = self.node_emb.weight
        if len(vector) == 1 and vector.is_cpu:  # For one query, the gathering loop beats a matrix product.
            candidates = self.tails(candidates)[0]
        if isinstance(candidates, Tensor) and candidates.dim() == 2:
            own = rel_vectors.index_select(0, slot)
            first, second, square = gather_dots(vector, own, weight, candidates, self.node_emb.sparse)
            return first, second, torch.arange(len(slot), device=slot.device), square
        table = rows(self.node_emb, candidates).to(vector.dtype)
        if self._memo is None:
            square = torch.linalg.vecdot(table, table)
            return linear(vector, table), linear(rel_vectors, table), slot, square[None]
        # One product reads the table once. Training keeps two, whose gradients then need no joining.
        both = linear(torch.cat([vector, rel_vectors]), table)
        return both[: len(vector)], both[len(vector) :], slot, self.squared_norms(vector.dtype)[candidates][None]
