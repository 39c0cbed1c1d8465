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
LOSSES = ("softmax", "bce", "margin", "adversarial")


@dataclass(frozen=True)
class Objective:
    """A loss over tail queries. A model's ``loss`` uses its attribute ``objective``.

    Args:
        loss: ``"softmax"`` is cross-entropy. The others set the target against each query's own
            uniform negatives: ``"bce"`` by binary cross-entropy, ``"margin"`` by margin ranking,
            and ``"adversarial"`` by self-adversarial sampling (Sun et al., 2019).
        negatives: How many entities are drawn. With ``None``, the softmax is over all entities.
            Otherwise it is over the batch's targets and that many more, which the batch shares.
        regularization: The weight of the model's ``penalty``.
        relation_prediction: The weight of predicting the relation from its two entities.
        label_smoothing: The fraction of a target's probability that is spread over all entities.
        logit_scale: Multiplies scores, for models whose range is bounded.
        target_frequency: ``[N]``, how often each entity is a target, which a sampled softmax
            corrects for. ``fit`` sets it; otherwise it is uniform.
        loss_margin: By how much ``"margin"`` wants the target ahead. ``"adversarial"`` adds it to
            every score.
        adversarial_temperature: How strongly ``"adversarial"`` weighs the hardest negatives.
        favoured: Entities from which a sampled softmax draws as many again. ``extend`` sets it.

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
    loss_margin: float = 1.0
    adversarial_temperature: float = 1.0
    favoured: Tensor | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise ValueError(f"Unknown loss {self.loss!r}: use {', '.join(LOSSES)}.")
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
        if self.loss == "softmax":
            return self._sampled_softmax(score, target, num_nodes, self.negatives)
        drawn = torch.randint(num_nodes, (len(target), self.negatives), device=target.device)
        losses = {"bce": self._binary, "margin": self._margin, "adversarial": self._adversarial}
        return losses[self.loss](self.logits(score(torch.cat([target[:, None], drawn], 1))))

    def logits(self, scores: Tensor) -> Tensor:
        """Applies ``logit_scale``."""
        return scores if self.logit_scale == 1 else scores * self.logit_scale

    # These three take each query's logits with its target's first.

    def _binary(self, logits: Tensor) -> Tensor:
        labels = logits.new_zeros(logits.shape)
        labels[:, 0].fill_(1)
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1)

    def _margin(self, logits: Tensor) -> Tensor:
        own, negatives = logits.float().tensor_split([1], 1)
        return (self.loss_margin - own + negatives).relu().mean(1)

    def _adversarial(self, logits: Tensor) -> Tensor:
        own, negatives = (logits.float() + self.loss_margin).tensor_split([1], 1)
        weights = (self.adversarial_temperature * negatives.detach()).softmax(1)
        return F.softplus(-own[:, 0]) + (weights * F.softplus(negatives)).sum(1)

    def _sampled_softmax(
        self, score: ScoreCandidates, target: Tensor, num_nodes: int, count: int
    ) -> Tensor:
        candidates = torch.cat([target, torch.randint(num_nodes, (count,), device=target.device)])
        more_draws: Tensor | float = 0.0
        if self.favoured is not None:
            size = len(self.favoured)
            chosen = torch.randperm(size, device=target.device)[:count]
            candidates = torch.cat([candidates, self.favoured[chosen]])
            more_draws = torch.isin(candidates, self.favoured) * (len(chosen) / size)
        logits = self.logits(score(candidates))
        if self.target_frequency is not None:
            expected_draws = len(target) * self.target_frequency[candidates] + count / num_nodes
            logits = logits - (expected_draws + more_draws).log().to(logits.dtype)
        return cross_entropy(logits, torch.arange(len(target), device=target.device), 0.0)
