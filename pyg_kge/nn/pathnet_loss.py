"""The loss that the path network trains by."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.cross_entropy import cross_entropy
from ..kernels.indexing import as_indices
from .pathnet_scores import PathNetQuery, is_known, known_answers, learnt_scores
from .pathnet_weights import PathNetWeights

# The wrong answers that a training query's gradient passes through.
RIVALS = 64
_NO_RIVAL = -1e9  # Finite, since a query's every candidate may be a known answer.


def _all_wrong(model: PathNetWeights, query: PathNetQuery, target: Tensor) -> tuple[Tensor, Tensor]:
    """Returns every entity ``[B, N]``, and its logit unless it is an answer."""
    logits = model.objective.logits(learnt_scores(model, query, slice(None)))
    logits[known_answers(model, query, slice(None))] = _NO_RIVAL
    logits.scatter_(1, target[:, None], _NO_RIVAL)
    return as_indices(slice(None), model.num_nodes, target.device).expand_as(logits), logits


def _sampled_wrong(
    model: PathNetWeights, query: PathNetQuery, target: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Likewise for the layers' best rows, and ``count`` draws that stand for all the others."""
    adjacency, size = model.adjacency, model.num_nodes
    best = torch.cat([layer.senders for layer in query.layers], 1).sort(1).values
    is_repeat = F.pad(best.diff(dim=1) == 0, (1, 0)) | (best == size)
    edge = torch.randint(len(adjacency.rel), (len(best), count), device=best.device)
    drawn = adjacency.neighbor[edge].long()
    place = torch.searchsorted(best, drawn).clamp_(max=best.size(1) - 1)
    degree = adjacency.start[drawn + 1] - adjacency.start[drawn]
    expected_draws = F.pad(degree * (count / len(adjacency.rel)), (best.size(1), 0), value=1)

    entities = torch.cat([best.clamp(max=size - 1), drawn], 1)
    skipped = torch.cat([is_repeat, best.gather(1, place) == drawn], 1)
    skipped |= is_known(model, query, entities) | (entities == target[:, None])
    logits = model.objective.logits(learnt_scores(model, query, entities)) - expected_draws.log()
    return entities, logits.masked_fill_(skipped, _NO_RIVAL)


def softmax_loss(model: PathNetWeights, query: PathNetQuery, target: Tensor) -> Tensor:
    """Cross-entropy, without the query's other known answers.

    Its gradient is an expectation over the wrong answers, and is taken from a few drawn by their
    probability. That is unbiased, and leaves most rows without a backward pass.
    """
    count = model.objective.negatives
    with torch.no_grad():
        if count is None:
            entities, logits = _all_wrong(model, query, target)
        else:
            entities, logits = _sampled_wrong(model, query, target, count)
        highest = logits.amax(1, keepdim=True)
        running_total = (logits - highest).exp_().cumsum_(1)
        step = running_total[:, -1:] / RIVALS
        marks = step * (torch.arange(RIVALS, device=step.device) + torch.rand_like(step))
        column = torch.searchsorted(running_total, marks).clamp_(max=logits.size(1) - 1)
    chosen = torch.cat([target[:, None], entities.gather(1, column)], 1)
    own, rivals = model.objective.logits(learnt_scores(model, query, chosen)).tensor_split([1], 1)
    # Each rival has its own gradient, and an equal part of all the wrong answers' weight.
    rivals = rivals - rivals.detach() + (highest + step.log())
    return cross_entropy(torch.cat([own, rivals], 1), torch.zeros_like(target), 0.0).mean()
