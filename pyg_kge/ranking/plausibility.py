"""How likely a whole triple is.

A model is only asked which tail fits a head, so it will offer a tail for any head, however absurd.
Judging a triple also takes each end's prior: how likely the model finds that entity as an answer
to the relation at all, averaged over the relation's training triples.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import Triples, inverse_relation, scramble
from ..kernels.devices import device_of, work_sizes
from ..kernels.indexing import Candidates
from ..kernels.ranks import refuse_nan, top_of_list
from ..nn import Scorer
from ..nn.query import IndexQuery
from .blocks import block_scores
from .candidates import training_answers
from .known import KnownAnswers
from .top import merge_tops, strike_out

MAX_PAIRS = 10**10
# On a large graph, a prior is taken from a sample of the training queries, of this many scores.
PRIOR_SCORES = 2**26
_MIN_PRIOR_QUERIES = 256
_MIN_BATCH = 32
_PAIR_BLOCK, _HELD_QUERIES = 1024, 8192
# Some of one end's entities, with their queries and their terms of the score.
_Block = tuple[Tensor, IndexQuery, Tensor]


class Plausibility:
    """Log-probabilities under a model. Use it within ``inference``.

    Args:
        logit_scale: What the model's scores were multiplied by in training.
    """

    def __init__(self, model: Scorer, graph: KnowledgeGraph, logit_scale: float) -> None:
        self.model, self.graph, self.logit_scale = model, graph, logit_scale
        self.device = device_of(model)

    def _size(self, pool: Candidates) -> int:
        return self.graph.num_nodes if isinstance(pool, slice) else len(pool)

    def _batch_size(self, pool: Candidates) -> int:
        sizes = work_sizes(self.device)
        return max(_MIN_BATCH, min(sizes.queries, sizes.scores // self._size(pool)))

    def _logits(self, source: Tensor, rel: int, pool: Candidates) -> Iterator[Tensor]:
        """Yields the logits of each source's query over the pool, a batch of sources at a time."""
        if self._size(pool) == self.graph.num_nodes:
            pool = slice(None)  # The same entities, without gathering them.
        for batch in source.to(self.device).split(self._batch_size(pool)):
            query = self.model.encode(batch, torch.full_like(batch, rel))
            scores = block_scores(self.model, query, pool)
            yield scores if self.logit_scale == 1 else scores * self.logit_scale

    def _inverse(self, rel: int) -> int:
        return inverse_relation(rel, self.graph.num_relations)

    def log_normalisers(self, source: Tensor, rel: int, pool: Candidates) -> Tensor:
        """Returns what to subtract from each query's logits, to make them log-probabilities."""
        return torch.cat([logits.logsumexp(1) for logits in self._logits(source, rel, pool)])

    def log_priors(self, rel: int, pool: Candidates) -> Tensor:
        """Returns the log-probability of each of the pool as an answer to the relation."""
        source, uses = training_answers(self.graph, self._inverse(rel)).unique(return_counts=True)
        limit = max(_MIN_PRIOR_QUERIES, PRIOR_SCORES // self._size(pool))
        sample = scramble(source).argsort()[:limit]
        source, weights = source[sample], (uses[sample] / uses[sample].sum()).to(self.device)
        if not len(source):  # Nothing is known of this relation.
            return torch.zeros(self._size(pool), device=self.device).log_softmax(0)
        batches = zip(self._logits(source, rel, pool), weights.split(self._batch_size(pool)))
        prior = torch.zeros(self._size(pool), device=self.device)
        for logits, weight in batches:
            prior += weight @ logits.softmax(1, dtype=weight.dtype)
        return prior.clamp(min=torch.finfo(prior.dtype).tiny).log()

    def of_answers(self, triples: Triples, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each answer's log-probability given its query, and its log-prior."""
        source, rel, answer = triples
        normaliser, prior = torch.empty_like(scores), torch.empty_like(scores)
        for relation in rel.unique().tolist():
            rows = rel == relation
            sources, slot = source[rows].unique(return_inverse=True)
            normaliser[rows] = self.log_normalisers(sources, relation, slice(None)).to(scores)[slot]
            prior[rows] = self.log_priors(relation, slice(None)).to(scores)[answer[rows]]
        refuse_nan(normaliser + prior)
        return scores * self.logit_scale - normaliser, prior

    def top_pairs(
        self, rel: int, heads: Tensor, tails: Tensor, k: int, known: KnownAnswers | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the scores, heads and tails of a relation's best pairs among sorted entities.

        A pair scores the mean of log p(head) p(tail | head) and log p(tail) p(head | tail).
        """
        if len(heads) * len(tails) > MAX_PAIRS:
            raise ValueError(f"That is over the limit of {MAX_PAIRS:,} pairs. Give `candidates`.")
        heads, tails = heads.to(self.device), tails.to(self.device)
        best = None
        for head_block, tail_block in self._pairs_of_blocks(rel, heads, tails):
            (head, head_query, head_term), (tail, tail_query, tail_term) = head_block, tail_block
            forward = block_scores(self.model, head_query, tail)
            backward = block_scores(self.model, tail_query, head)
            scores = (forward + backward.T).mul_(self.logit_scale)
            scores.add_(head_term[:, None]).add_(tail_term).div_(2)
            if known:
                rels = torch.full_like(head, rel, device="cpu")
                strike_out(scores, tail, *known.entries(head.cpu(), rels))
            values, cell = top_of_list(scores.reshape(1, -1), k)
            pairs = head[cell // len(tail)] * self.graph.num_nodes + tail[cell % len(tail)]
            best = merge_tops(best, (values, pairs), k)
        assert best
        values, pairs = best[0][0].cpu(), best[1][0].cpu()
        return values, pairs // self.graph.num_nodes, pairs % self.graph.num_nodes

    def _pairs_of_blocks(
        self, rel: int, heads: Tensor, tails: Tensor
    ) -> Iterator[tuple[_Block, _Block]]:
        """Only a few blocks are held at a time, since an encoded query may be large."""
        inverse = self._inverse(rel)
        head_terms = self.log_priors(inverse, heads) - self.log_normalisers(heads, rel, tails)
        tail_terms = self.log_priors(rel, tails) - self.log_normalisers(tails, inverse, heads)
        for held, terms in zip(tails.split(_HELD_QUERIES), tail_terms.split(_HELD_QUERIES)):
            tail_blocks = list(self._blocks(held, inverse, terms))
            for head_block in self._blocks(heads, rel, head_terms):
                for tail_block in tail_blocks:
                    yield head_block, tail_block

    def _blocks(self, entities: Tensor, rel: int, terms: Tensor) -> Iterator[_Block]:
        for block, own_terms in zip(entities.split(_PAIR_BLOCK), terms.split(_PAIR_BLOCK)):
            yield block, self.model.encode(block, torch.full_like(block, rel)), own_terms
