"""CoPE: composition-based Poincaré embeddings (Zeb et al., 2024).

The paper's equations come first. ``cope_fast.py`` gives the same numbers from matrix products.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from ..kernels.indexing import Candidates
from .base import rows
from .composition import CompositionModel
from .cope_fast import CoPEQuery, FastCoPE, FastCoPEA, FastCoPEC, FastCoPEM
from .poincare import Curvature, distance, exp0, log0, mobius_add


def project(model: "CoPE", h: Tensor, q: Tensor, rel: Tensor | None) -> Tensor:
    """Eq. 11: concatenates an entity and a relation in the tangent space, and projects them."""
    k = model.curvature
    return exp0(model.compose(log0(h, k), log0(q, k), rel), k)


def add(model: "CoPE", h: Tensor, q: Tensor, rel: Tensor | None) -> Tensor:
    """Eq. 12: Möbius addition."""
    return mobius_add(h, q, model.curvature)


def multiply(model: "CoPE", h: Tensor, q: Tensor, rel: Tensor | None) -> Tensor:
    """CoPE-M's elementwise product, in the tangent space."""
    k = model.curvature
    return exp0(log0(h, k) * log0(q, k), k)


class Variant(NamedTuple):
    """How each side of a triple composes its entity with the relation."""

    subject: Callable[..., Tensor]
    object: Callable[..., Tensor]
    fast: type[FastCoPE]


VARIANTS = {
    None: Variant(project, add, FastCoPE),  # Eq. 13
    "A": Variant(add, add, FastCoPEA),  # Eq. 18
    "C": Variant(project, project, FastCoPEC),  # Eq. 19
    "M": Variant(project, multiply, FastCoPEM),
}


def reference_score(model: "CoPE", head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
    """Eq. 13, step by step. ``model.score`` gives the same numbers faster."""
    k, variant = model.curvature, VARIANTS[model.variant]
    h_s, h_o = exp0(model.node_emb(head), k), exp0(model.node_emb(tail), k)  # Eq. 10
    q_s, q_o = exp0(model.rel_emb(rel), k).chunk(2, -1)
    subject = variant.subject(model, h_s, q_s, rel)  # Eq. 11. Only this side has our gates.
    obj = variant.object(model, h_o, q_o, None)  # Eq. 12
    return -(distance(subject, obj, k) ** 2) + model.bias(head, rel, tail)  # Eq. 13


class CoPE(CompositionModel[CoPEQuery]):
    r"""Eq. 13 of Zeb et al. (2024), `CoPE <https://doi.org/10.1016/j.ins.2024.120197>`_.

    .. math::
        -d_\mathbb{B}(\exp_0(\sigma(W [e_s ; \log_0 q_s] + b)), \exp_0(e_o) \oplus q_o)^2
        + b_s + b_o

    Its ``loss`` is Eq. 14: binary cross-entropy, with 50 negatives.

    Args:
        num_nodes, num_relations: The graph's sizes.
        hidden_channels: The entities' dimension. Relations have twice that.
        variant: ``"A"`` adds on both sides (Eq. 18), ``"C"`` projects both sides (Eq. 19), and
            ``"M"`` multiplies the object by the relation.
        curvature: The ball has curvature ``-curvature``.
        learn_curvature: Makes it a parameter.
        activation: ``"relu"``, ``"tanh"`` or ``"none"``.
        gates: Not in the paper: diagonal gates for each relation, before and after W.
        loop_bias: Not in the paper: a bias for each relation, where ``tail == head``.
        dropout: Not in the paper: dropout on the subject's embedding.
        reflect: Not in the paper: without gates, starts W as a reflection of half of the
            coordinates, which suits symmetric relations and does not favour the subject itself.
        sparse: Gives the entities' embeddings and biases sparse gradients.

    Example:
        >>> model = CoPE(num_nodes=100, num_relations=5, hidden_channels=16)
        >>> model(torch.tensor([0, 1]), torch.tensor([2, 2]), torch.tensor([3, 4])).shape
        torch.Size([2])
    """

    fixed_shapes = True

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
        sizes = num_nodes, num_relations, hidden_channels
        super().__init__(*sizes, activation, gates, loop_bias, dropout, reflect, sparse)
        if variant not in VARIANTS:
            raise ValueError(f"Unknown variant {variant!r}: use 'A', 'C', 'M' or None.")
        if not curvature > 0:
            raise ValueError("curvature must be positive. CoEE is the flat model.")
        if not self.has_projection(variant):
            if gates or dropout or reflect:
                raise ValueError(
                    f"CoPE-{variant} has no projection, so gates, dropout and reflect do not apply."
                )
            del self.entity_lin, self.rel_lin
        self.variant, self.learn_curvature = variant, learn_curvature
        self.initial_curvature = curvature
        start = torch.tensor(math.log(curvature))
        self.log_curvature = Parameter(start) if learn_curvature else None

    @staticmethod
    def has_projection(variant: str | None) -> bool:
        """Whether a variant has W."""
        return variant not in VARIANTS or VARIANTS[variant].subject is project

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.log_curvature is not None:
            torch.nn.init.constant_(self.log_curvature, math.log(self.initial_curvature))

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"curvature": self.initial_curvature}

    @property
    def curvature(self) -> Curvature:
        """The paper's k."""
        return self.initial_curvature if self.log_curvature is None else self.log_curvature.exp()

    def _fast(self) -> FastCoPE:
        return VARIANTS[self.variant].fast(self, self.curvature)

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> CoPEQuery:
        return self._fast().encode(head, rel)

    def score(self, query: CoPEQuery, candidates: Candidates = slice(None)) -> Tensor:
        return self._fast().score(query, candidates)

    def entity_embeddings(self) -> Tensor:
        """Returns the entities' coordinates in the ball, whose radius is ``curvature ** -0.5``."""
        return exp0(rows(self.node_emb, slice(None)), self.curvature)

    def relation_embeddings(self) -> Tensor:
        return exp0(rows(self.rel_emb, slice(None)), self.curvature)

    def entity_distances(self, index: int) -> Tensor:
        return self._fast().entity_distances(index)

    def ball_curvature(self) -> float:
        with torch.no_grad():
            return float(self.curvature)
