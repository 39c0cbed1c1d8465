"""Holds out validation and test triples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .triples import Triples, scramble, select

DEFAULT_SHARE = 0.1
# Enough to pin MRR to about .003; more would only cost training data and time.
DEFAULT_MOST = 10_000


def _hash_labels(labels: Sequence[str]) -> Tensor:
    return torch.from_numpy(pd.util.hash_array(np.array(labels, dtype=object), categorize=False).view(np.int64))


def held_out_sizes(count: int, shares: Sequence[float] | None) -> tuple[int, int]:
    if shares is None:
        size = min(int(count * DEFAULT_SHARE), DEFAULT_MOST)
        return size, size
    if len(shares) != 2 or min(shares) < 0 or not sum(shares) < 1:
        raise ValueError("--holdout takes the validation and test shares, together below 1, such as 0.1,0.1.")
    return round(count * shares[0]), round(count * shares[1])


def split(
    triples: Triples, entities: Sequence[str], relations: Sequence[str], sizes: tuple[int, int], seed: int
) -> tuple[Triples, Triples, Triples, list[str]]:
    """Splits distinct triples into train, valid and test, with every entity and relation in train.

    A triple's lot depends on its labels and the seed alone, so row order does not matter, and most
    triples keep their split when the graph grows. The last value holds notes for the user.
    """
    head, rel, tail = triples
    entity_hash = _hash_labels(entities)
    lot = scramble(entity_hash[head], _hash_labels(relations)[rel], entity_hash[tail], seed=seed)
    entity_last = lot.new_full((len(entities),), -1)
    entity_last.scatter_reduce_(0, head, lot, "amax").scatter_reduce_(0, tail, lot, "amax")
    rel_last = lot.new_full((len(relations),), -1).scatter_reduce_(0, rel, lot, "amax")
    free = ((lot != entity_last[head]) & (lot != entity_last[tail]) & (lot != rel_last[rel])).nonzero()[:, 0]

    count = min(sum(sizes), len(free))
    held = free[lot[free].topk(count, largest=False).indices]
    num_test = round(count * sizes[1] / max(sum(sizes), 1))
    valid, test = held[num_test:].sort().values, held[:num_test].sort().values
    notes = []
    if count < sum(sizes):
        notes.append(
            f"Only {count:,} of the {sum(sizes):,} triples asked for could be held out "
            "while keeping every entity and relation in training."
        )
    train = torch.ones_like(lot, dtype=torch.bool).index_fill_(0, held, False)
    return select(triples, train), select(triples, valid), select(triples, test), notes
