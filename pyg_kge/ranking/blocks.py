"""Cuts the matrix of queries by entities into blocks of bounded size."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels.devices import work_sizes
from ..kernels.indexing import Candidates
from ..nn import Scorer
from ..nn.query import IndexQuery


@dataclass(frozen=True)
class Blocks:
    """``batch_size`` queries against ``chunk_size`` entities at a time."""

    batch_size: int
    chunk_size: int

    @classmethod
    def choose(
        cls, device: torch.device, batch_size: int | None = None, chunk_size: int | None = None
    ) -> "Blocks":
        if any(size is not None and size < 1 for size in (batch_size, chunk_size)):
            raise ValueError("batch_size and chunk_size must be at least 1.")
        sizes = work_sizes(device)
        batch_size = batch_size or sizes.queries
        return cls(batch_size, chunk_size or max(1, sizes.scores // batch_size))

    def chunks(self, candidates: Tensor | None, num_nodes: int) -> list[tuple[int, Candidates]]:
        """Returns each chunk of the candidates, or of all entities, after its first column."""
        starts = range(0, num_nodes if candidates is None else len(candidates), self.chunk_size)
        spans = [slice(start, start + self.chunk_size) for start in starts]
        return [(span.start, span if candidates is None else candidates[span]) for span in spans]


def block_scores(model: Scorer, query: IndexQuery, chunk: Candidates) -> Tensor:
    """Returns scores in at least float32."""
    scores = model.score(query, chunk)
    return scores if scores.dtype == torch.float64 else scores.float()
