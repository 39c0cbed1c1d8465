"""Cuts the queries-by-entities score matrix into blocks of bounded size."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module

from ..nn.base import Candidates, Query, QueryModel

# A CPU wants a block that stays in its cache; a GPU wants few, large launches.
CPU_SCORES, ACCELERATOR_SCORES = 2**22, 2**26


def device_of(model: Module) -> torch.device:
    return next(model.parameters()).device


@dataclass(frozen=True)
class Blocks:
    """``batch_size`` queries against ``chunk_size`` entities at a time."""

    batch_size: int
    chunk_size: int

    @classmethod
    def choose(cls, model: Module, batch_size: int | None = None, chunk_size: int | None = None) -> "Blocks":
        if any(size is not None and size < 1 for size in (batch_size, chunk_size)):
            raise ValueError("batch_size and chunk_size must be at least 1.")
        on_cpu = device_of(model).type == "cpu"
        batch_size = batch_size or (256 if on_cpu else 1024)
        return cls(batch_size, chunk_size or max(1, (CPU_SCORES if on_cpu else ACCELERATOR_SCORES) // batch_size))

    def chunks(self, candidates: Tensor | None, num_nodes: int) -> list[tuple[int, Candidates]]:
        """Returns each chunk of the candidates, or of all entities, with the place of its first."""
        starts = range(0, num_nodes if candidates is None else len(candidates), self.chunk_size)
        spans = [(start, slice(start, start + self.chunk_size)) for start in starts]
        return [(start, span if candidates is None else candidates[span]) for start, span in spans]


def block_scores(model: QueryModel, query: Query, chunk: Candidates) -> Tensor:
    scores = model.score(query, chunk)
    return scores if scores.dtype == torch.float64 else scores.float()


def refuse_nan(found: Tensor) -> None:
    if found.any():
        raise FloatingPointError("The model gives NaN scores, so nothing can be ranked. Did training diverge?")
