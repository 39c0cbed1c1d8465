"""What a model is trained to minimise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from .base import Query, QueryModel


class _CrossEntropy(torch.autograd.Function):
    """Softmax cross-entropy by row, in two passes over ``[B, K]`` where torch's takes five."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, column: Tensor, smoothing: float) -> Tensor:
        column = column[:, None]
        slope = logits.softmax(1)
        # Where the probability underflows, the value is capped at about 87. The gradient stays exact.
        loss = -slope.gather(1, column)[:, 0].float().clamp(min=1e-38).log()
        if smoothing:
            loss += smoothing * (logits.gather(1, column)[:, 0] - logits.mean(1)).float()
            slope -= smoothing / logits.size(1)
        ctx.save_for_backward(slope.scatter_add_(1, column, slope.new_full(column.shape, smoothing - 1)))
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (slope,) = ctx.saved_tensors
        return slope * grad[:, None].to(slope.dtype), None, None


@dataclass(frozen=True)
class Objective:
    """A loss over tail queries.

    Args:
        loss: ``"bce"`` is binary cross-entropy on the target and each query's own uniform negatives.
            ``"softmax"`` is cross-entropy, over all entities if ``negatives`` is ``None``. Otherwise the
            candidates are the batch's targets and that many uniform ones, shared by the batch, and each
            logit is corrected for how often its entity is drawn.
        regularization: The weight of the model's penalty: N3 or the squared norm.
        relation_prediction: The weight of predicting the relation from its two entities.
        logit_scale: Multiplies scores, for models whose range is bounded.
        target_share: ``[N]``, how often each entity is a target; uniform by default.
    """

    loss: str = "softmax"
    negatives: int | None = None
    regularization: float = 0.0
    relation_prediction: float = 0.0
    label_smoothing: float = 0.0
    logit_scale: float = 1.0
    target_share: Tensor | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.loss not in ("bce", "softmax"):
            raise ValueError(f"Unknown loss {self.loss!r}: use 'softmax' or 'bce'.")
        if (self.negatives is None and self.loss == "bce") or (self.negatives is not None and self.negatives < 1):
            raise ValueError("negatives must be at least 1, or None with the softmax loss.")
        if self.label_smoothing and self.negatives:
            raise ValueError("label_smoothing needs the softmax over all entities (negatives=None).")

    def by_query(self, model: QueryModel, query: Query, target: Tensor) -> Tensor:
        """Returns each query's loss ``[B]``, without the penalty and the auxiliary term."""
        size, device = model.num_nodes, target.device
        if self.negatives is None:
            candidates: Tensor | slice = slice(None)
        elif self.loss == "bce":
            drawn = torch.randint(size, (len(target), self.negatives), device=device)
            candidates = torch.cat([target[:, None], drawn], 1)
        else:
            candidates = torch.cat([target, torch.randint(size, (self.negatives,), device=device)])
        logits = model.score(query, candidates)
        if self.logit_scale != 1:
            logits = logits * self.logit_scale

        if self.loss == "bce":
            labels = logits.new_zeros(logits.shape)
            labels[:, 0] = 1
            return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1)
        if self.negatives and self.target_share is not None:
            expected = len(target) * self.target_share[candidates] + self.negatives / size
            logits = logits - expected.log().to(logits.dtype)
        column = torch.arange(len(target), device=device) if self.negatives else target
        with torch.autocast(device.type, enabled=False):
            return _CrossEntropy.apply(logits, column, self.label_smoothing)

    def extras(self, model: QueryModel, query: Query) -> Tensor | float:
        """Returns the penalty and the auxiliary term, for queries that are triples and then their inverses."""
        total: Tensor | float = 0.0
        if self.regularization:
            total = total + self.regularization * model.penalty(query)
        if self.relation_prediction:
            logits = model.score_relations(query.entity, query.entity.roll(len(query.rel) // 2, 0))
            total = total + self.relation_prediction * F.cross_entropy(logits * self.logit_scale, query.rel)
        return total
