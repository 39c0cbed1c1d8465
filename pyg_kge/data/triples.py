"""Index arithmetic on triples, held as ``(head, relation, tail)`` tensors."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

Triples = tuple[Tensor, Tensor, Tensor]
Index = TypeVar("Index", int, Tensor)


def triples_of(data: Data) -> Triples:
    return data.edge_index[0], data.edge_type, data.edge_index[1]


def inverse_relation(rel: Index, num_relations: int) -> Index:
    """Turns ``r`` into ``r + R``, and back."""
    return (rel + num_relations) % (2 * num_relations)


def invert(head: Tensor, rel: Tensor, tail: Tensor, num_relations: int) -> Triples:
    """Reads each triple from its other end: ``(h, r, t)`` is ``(t, r + R, h)``."""
    return tail, inverse_relation(rel, num_relations), head


def as_stated(source: Tensor, rel: Tensor, answer: Tensor, num_relations: int) -> Triples:
    """Turns round the triples that have an inverse relation, and leaves the others."""
    stated = rel < num_relations
    return source.where(stated, answer), rel % num_relations, answer.where(stated, source)


def with_inverses(head: Tensor, rel: Tensor, tail: Tensor, num_relations: int) -> Triples:
    """Returns the triples followed by their inverses."""
    return concatenate((head, rel, tail), invert(head, rel, tail, num_relations))


def concatenate(*parts: Triples) -> Triples:
    head, rel, tail = (torch.cat(column) for column in zip(*parts))
    return head, rel, tail


def select(triples: Triples, rows: Tensor | slice) -> Triples:
    return triples[0][rows], triples[1][rows], triples[2][rows]


def pack(head: Tensor, rel: Tensor, tail: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """Returns one integer a triple, ordered by head, then relation (inverses too), then tail."""
    return (head * (2 * num_relations)).add_(rel).mul_(num_nodes).add_(tail)


def unpack(keys: Tensor, num_nodes: int, num_relations: int) -> Triples:
    query = keys // num_nodes
    return query // (2 * num_relations), query % (2 * num_relations), keys % num_nodes


def pair_keys(head: Tensor, tail: Tensor, num_nodes: int) -> Tensor:
    """Returns one integer a pair of entities, the same in either order."""
    return torch.minimum(head, tail).mul_(num_nodes).add_(torch.maximum(head, tail))


def distinct(triples: Triples, num_nodes: int, num_relations: int) -> Triples:
    """Returns the triples in order, each once."""
    keys = sorted_unique(pack(*triples, num_nodes, num_relations))
    return unpack(keys, num_nodes, num_relations)


def sorted_unique(keys: Tensor) -> Tensor:
    # On a CPU, NumPy's sort is several times faster than torch's, and needs no index array.
    return torch.from_numpy(np.sort(keys.cpu().numpy())).unique_consecutive().to(keys.device)


def contains(sorted_keys: Tensor, keys: Tensor) -> Tensor:
    """Returns which of ``keys`` are among ``sorted_keys``."""
    if not len(sorted_keys):
        return torch.zeros_like(keys, dtype=torch.bool)
    position = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return sorted_keys[position] == keys


def expand_ranges(start: Tensor, stop: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Lists every position in the ranges ``[start[i], stop[i])``, as ``(i, position)``."""
    sizes = stop - start
    owner = torch.repeat_interleave(sizes, output_size=total)
    return owner, torch.arange(len(owner), device=start.device) + (stop - sizes.cumsum(0))[owner]


def place_in_run(sorted_ids: Tensor) -> Tensor:
    """Numbers each entry from 0, among those with the same id."""
    place = torch.arange(len(sorted_ids), device=sorted_ids.device)
    return place - torch.searchsorted(sorted_ids, sorted_ids)


def scramble(*columns: Tensor, seed: int = 0) -> Tensor:
    """Hashes rows of integers to non-negative ones: a random order that no other row can affect."""
    state = torch.full_like(columns[0], seed % 2**63, dtype=torch.long)
    for column in columns:
        state.add_(column).add_(1)
        for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D):
            state.mul_(multiplier)
            state.bitwise_xor_((state >> 32).bitwise_and_(2**32 - 1))
    return state.bitwise_and_(2**63 - 1)


def fixed_sample(triples: Triples, count: int | None = None) -> Triples:
    """Returns up to ``count`` triples, in a random order that depends on the triples alone."""
    return select(triples, scramble(*triples).argsort()[:count])


def check_range(name: str, index: Tensor, size: int) -> None:
    if index.numel():
        low, high = map(int, torch.aminmax(index))
        if low < 0 or high >= size:
            wrong = low if low < 0 else high
            raise IndexError(f"{name} {wrong} is out of range: use 0 to {size - 1}.")
