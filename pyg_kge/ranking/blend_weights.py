"""Fits a blend's weights on validation."""

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import fixed_sample, select, with_inverses
from ..kernels.devices import device_of
from ..nn import Blend
from ..nn.inference import inference
from .known import KnownAnswers
from .minimize import minimize
from .top import top_answers

# An answer is set against each part's best wrong answers, which decide its reciprocal rank.
RIVALS = 48
MOST_TRIPLES = 20_000
# How strongly a relation's weights are pulled towards the common ones, in queries' worth.
SHRINKAGE = 0.3
# The sum of the weights on standardised scores. The higher, the less the MRR is smoothed.
SHARPNESS = 20.0
_BATCH_SIZE = 64


def _rivals(
    model: Blend, known: KnownAnswers, source: Tensor, rel: Tensor, answer: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns all the parts' best wrong answers ``[Q, K]``, and which count: each once."""
    found = [top_answers(part, source, rel, RIVALS, known) for part in model.scorers()]
    scores, rivals = (torch.cat(pieces, 1) for pieces in zip(*found))
    rivals = torch.where(scores > -torch.inf, rivals, answer[:, None]).sort(1).values
    repeated = rivals.diff(dim=1, prepend=rivals[:, :1] - 1) == 0
    return rivals, (rivals != answer[:, None]) & ~repeated


def _margins(model: Blend, source: Tensor, rel: Tensor, answer: Tensor, rivals: Tensor) -> Tensor:
    """Returns each part's score of each rival, less that of the answer: ``[Q, K, P]``."""
    columns = source, rel, torch.cat([answer[:, None], rivals], 1)
    margins = []
    for sources, rels, candidates in zip(
        *(x.to(device_of(model)).split(_BATCH_SIZE) for x in columns)
    ):
        parts = model.part_scores(model.encode(sources, rels), candidates)
        scores = torch.stack(list(parts), 2).float().cpu()
        margins.append(scores[:, 1:] - scores[:, :1])
    return torch.cat(margins)


def _weights(common: Tensor, own: Tensor) -> Tensor:
    # Their total is fixed: left free, it would grow until the smoothing was gone.
    return SHARPNESS * (common + own).softmax(1)


def _loss(common: Tensor, own: Tensor, margins: Tensor, counted: Tensor, rel: Tensor) -> Tensor:
    ahead = (_weights(common, own).index_select(0, rel)[:, None] @ margins)[:, 0].sigmoid()
    smoothed_ranks = 1 + (ahead * counted).sum(1)
    return SHRINKAGE * own.square().sum() - (1 / smoothed_ranks).sum()


def fit_blend_weights(model: Blend, graph: KnowledgeGraph) -> Tensor:
    """Returns the weights ``[2R, P]`` that maximise a smoothed MRR."""
    queries = with_inverses(
        *fixed_sample(graph.triples("valid"), MOST_TRIPLES), graph.num_relations
    )
    source, rel, answer = select(queries, queries[1].argsort(stable=True))
    # Test facts are not filtered out here: not even that much of them may shape the weights.
    known = KnownAnswers(graph, source, ("train", "valid"))
    with inference(model):
        rivals, counted = _rivals(model, known, source, rel, answer)
        margins = _margins(model, source, rel, answer, rivals)

    spread = margins[counted].square().mean(0).sqrt().nan_to_num(1).clamp(min=1e-6)
    margins = (margins / spread).transpose(1, 2).contiguous()
    starts = margins.new_ones(len(spread)), margins.new_zeros(2 * graph.num_relations, len(spread))
    return _weights(*minimize(_loss, starts, (margins, counted, rel), iterations=100)) / spread
