"""What a model is trained to minimise."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.cross_entropy import cross_entropy
from ..kernels.indexing import Candidates

# Returns a batch's scores ``[B, K]`` for some candidates.
ScoreCandidates = Callable[[Candidates], Tensor]


@dataclass(frozen=True)
class Objective:
    """A loss over tail queries. A model's ``loss`` uses its attribute ``objective``.

    Args:
        loss: ``"bce"`` is binary cross-entropy on the target and each query's own uniform
            negatives. ``"softmax"`` is cross-entropy.
        negatives: How many entities are drawn. With ``None``, the softmax is over all entities.
            Otherwise it is over the batch's targets and that many more, which the batch shares.
        regularization: The weight of the model's ``penalty``.
        relation_prediction: The weight of predicting the relation from its two entities.
        label_smoothing: The fraction of a target's probability that is spread over all entities.
        logit_scale: Multiplies scores, for models whose range is bounded.
        target_frequency: ``[N]``, how often each entity is a target, which a sampled softmax
            corrects for. ``fit`` sets it; otherwise it is uniform.

    Example:
        >>> model = CoPE(num_nodes=100, num_relations=5, hidden_channels=16)
        >>> model.objective = nn.Objective("softmax", negatives=32)
    """

    loss: str = "softmax"
    negatives: int | None = None
    regularization: float = 0.0
    relation_prediction: float = 0.0
    label_smoothing: float = 0.0
    logit_scale: float = 1.0
    target_frequency: Tensor | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.loss not in ("bce", "softmax"):
            raise ValueError(f"Unknown loss {self.loss!r}: use 'softmax' or 'bce'.")
        all_entities = self.negatives is None and self.loss == "softmax"
        if not all_entities and (self.negatives is None or self.negatives < 1):
            raise ValueError("negatives must be at least 1, or None with the softmax loss.")
        if self.label_smoothing and not all_entities:
            raise ValueError(
                "label_smoothing needs the softmax over all entities (negatives=None)."
            )

    def by_query(self, score: ScoreCandidates, target: Tensor, num_nodes: int) -> Tensor:
        """Returns each query's loss ``[B]``, without the penalty and the relation's term."""
        if self.negatives is None:
            return cross_entropy(self.logits(score(slice(None))), target, self.label_smoothing)
        if self.loss == "bce":
            return self._binary(score, target, num_nodes, self.negatives)
        return self._sampled_softmax(score, target, num_nodes, self.negatives)

    def logits(self, scores: Tensor) -> Tensor:
        """Applies ``logit_scale``."""
        return scores if self.logit_scale == 1 else scores * self.logit_scale

    def _binary(self, score: ScoreCandidates, target: Tensor, num_nodes: int, count: int) -> Tensor:
        drawn = torch.randint(num_nodes, (len(target), count), device=target.device)
        logits = self.logits(score(torch.cat([target[:, None], drawn], 1)))
        labels = logits.new_zeros(logits.shape)
        labels[:, 0].fill_(1)
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1)

    def _sampled_softmax(
        self, score: ScoreCandidates, target: Tensor, num_nodes: int, count: int
    ) -> Tensor:
        candidates = torch.cat([target, torch.randint(num_nodes, (count,), device=target.device)])
        logits = self.logits(score(candidates))
        if self.target_frequency is not None:
            expected_draws = len(target) * self.target_frequency[candidates] + count / num_nodes
            logits = logits - expected_draws.log().to(logits.dtype)
        return cross_entropy(logits, torch.arange(len(target), device=target.device), 0.0)
