"""Keeps RiQ-KGC's encodings of (entity, relation) pairs during one evaluation."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels.indexing import distinct_keys

_LARGEST_TABLE = 2**27


def encode_distinct(encode: Callable[[Tensor], Tensor], keys: Tensor) -> Tensor:
    """Returns ``encode(keys)``, but encodes a repeated key once where that can be found out."""
    distinct, slot = distinct_keys(keys)
    return encode(distinct).index_select(0, slot)


class PairCache:
    """Calls ``encode`` only for the keys, below ``num_keys``, that it has not seen."""

    def __init__(self, encode: Callable[[Tensor], Tensor], num_keys: int, dimension: int) -> None:
        self.encode, self.num_keys, self.dimension = encode, num_keys, dimension
        self.calls = 0
        self.used = 1  # Row 0 stands for "not yet encoded".
        self.tables: tuple[Tensor, Tensor] | None = None

    def __call__(self, keys: Tensor) -> Tensor:
        self.calls += 1
        # A single prediction would spend longer on clearing the table than on its answer.
        if self.calls == 1 or self.num_keys > _LARGEST_TABLE or not len(keys):
            return encode_distinct(self.encode, keys)
        capacity = min(self.num_keys, _LARGEST_TABLE // self.dimension) + 1
        unseen = keys if self.tables is None else keys[self.tables[0][keys] == 0]
        unseen = unseen.unique()
        stop = self.used + len(unseen)
        if stop > capacity:
            return encode_distinct(self.encode, keys)
        if len(unseen):
            self._store(unseen, self.encode(unseen), capacity)
        assert self.tables
        row_of_key, vectors = self.tables
        return vectors.index_select(0, row_of_key[keys])

    def _store(self, keys: Tensor, encoded: Tensor, capacity: int) -> None:
        if self.tables is None:
            row_of_key = keys.new_zeros(self.num_keys, dtype=torch.int32)
            self.tables = row_of_key, encoded.new_empty(capacity, self.dimension)
        row_of_key, vectors = self.tables
        start, self.used = self.used, self.used + len(keys)
        vectors[start : self.used] = encoded
        row_of_key[keys] = torch.arange(start, self.used, dtype=torch.int32, device=keys.device)
