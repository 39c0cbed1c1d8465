"""Picking and pooling rows. A CPU skips what a batch does not need; a GPU keeps shapes fixed."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import is_host, needs_fixed_shapes, product_dtype

# A range of entities, a list ``[K]`` that the queries share, or each query's own ``[B, K]``.
Candidates = slice | Tensor


def as_indices(candidates: Candidates, num_nodes: int, device: torch.device) -> Tensor:
    if isinstance(candidates, slice):
        return torch.arange(*candidates.indices(num_nodes), device=device)
    return candidates


def distinct_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the keys to compute on, and each key's position among them."""
    if len(keys) == 1 or needs_fixed_shapes(keys.device):
        return keys, torch.arange(len(keys), device=keys.device)
    return keys.unique(return_inverse=True)


def rows_where(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Returns rows to compute on, which include the marked ones, and which of them are marked."""
    if needs_fixed_shapes(mask.device):
        return torch.arange(len(mask), device=mask.device), mask
    rows = mask.nonzero()[:, 0]
    return rows, mask[rows]


def add_at_entity(scores: Tensor, candidates: Tensor, entity: Tensor, bias: Tensor) -> Tensor:
    """Adds ``bias [B]`` to each query's score for its ``entity [B]``, in place."""
    matches = candidates == entity[:, None]
    if not is_host(scores.device):
        return scores.addcmul_(matches.to(scores.dtype), bias[:, None])
    row, column = matches.nonzero().unbind(1)
    return scores.index_put_((row, column), bias[row], accumulate=True)


def add_at_entities(
    scores: Tensor, candidates: Candidates, entities: Tensor, bias: Tensor, num_nodes: int
) -> Tensor:
    """Adds ``bias [B, L]`` to each query's scores for its ``entities [B, L]``, perhaps in place."""
    width = scores.size(1)
    if isinstance(candidates, slice) and candidates.step is None:
        column = entities - candidates.indices(num_nodes)[0]
        inside = (column >= 0) & (column < width)
        return scores.scatter_add_(1, column * inside, bias * inside) if width else scores
    candidates = as_indices(candidates, num_nodes, scores.device)
    if candidates.dim() == 2:
        return scores + (bias[:, None] * (candidates[..., None] == entities[:, None])).sum(2)
    # A repeated candidate takes one of its columns, and any other entity a spare one.
    column = entities.new_full((num_nodes,), width)
    column.scatter_(0, candidates, torch.arange(width, device=scores.device))
    added = scores.new_zeros(len(scores), width + 1).scatter_add_(1, column[entities], bias)
    return scores + added.gather(1, column[candidates].expand(len(scores), -1))


def group_means(table: Tensor, index: Tensor, live: Tensor, sizes: list[int]) -> Tensor:
    """Returns the means ``[B, G, d]`` of the live rows ``table[index]``; zero if there are none.

    ``index`` and ``live`` are ``[B, sum(sizes)]``, cut into ``G`` groups by ``sizes``.
    """
    counts = torch.stack([group.sum(1) for group in live.split(sizes, 1)], 1)
    if not needs_fixed_shapes(table.device):
        offsets = counts.flatten().cumsum(0) - counts.flatten()
        means = F.embedding_bag(index[live].long(), table, offsets, mode="mean")
        return means.unflatten(0, counts.shape)

    index = index.long().clamp(min=0)
    if index.size(1) * table.size(1) <= len(sizes) * len(table):  # Whichever takes less memory.
        rows = F.embedding(index, table) * live[..., None]
        sums = torch.stack([group.sum(1) for group in rows.split(sizes, 1)], 1)
    else:
        table = F.pad(table, (0, 0, 0, -len(table) % 8))  # Aligned, for the product.
        shifts = [index.new_full((size,), group * len(table)) for group, size in enumerate(sizes)]
        uses = table.new_zeros(len(index), len(sizes) * len(table), dtype=product_dtype(table))
        uses.scatter_add_(1, index + torch.cat(shifts), live.to(uses.dtype))
        sums = (uses.view(-1, len(table)) @ table).unflatten(0, counts.shape).to(table.dtype)
    return sums / counts.clamp(min=1)[..., None]


def sparse_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a sparse gradient's row numbers, which may repeat, and their values."""
    try:
        return grad._indices()[0], grad._values()
    except AttributeError:  # Those are private to torch. The public way sorts first.
        grad = grad.coalesce()
        return grad.indices()[0], grad.values()
