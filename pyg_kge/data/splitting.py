"""Holds out validation and test triples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .triples import Triples, scramble, select
from .twins import fact_keys, has_twin, twin_groups

DEFAULT_FRACTION = 0.1
# Enough to pin MRR to about .003; more would only cost training data and time.
DEFAULT_LIMIT = 10_000


def held_out_sizes(count: int, fractions: Sequence[float] | None) -> tuple[int, int]:
    """Returns the sizes of the validation and test splits of ``count`` triples."""
    if fractions is None:
        size = min(int(count * DEFAULT_FRACTION), DEFAULT_LIMIT)
        return size, size
    if len(fractions) != 2 or min(fractions) < 0 or not sum(fractions) < 1:
        raise ValueError(
            "`holdout` takes the validation and test fractions, together below 1, such as 0.1,0.1."
        )
    return round(count * fractions[0]), round(count * fractions[1])


def _hash_labels(labels: Sequence[str]) -> Tensor:
    hashes = pd.util.hash_array(np.array(labels, dtype=object), categorize=False)
    return torch.from_numpy(hashes.view(np.int64))


def _join_twins(hashes: Tensor, triples: Triples, num_nodes: int, num_relations: int) -> int:
    """Gives twins one hash, in place, and returns how many triples repeat another's fact."""
    groups = twin_groups(triples, num_nodes, num_relations)
    rows = has_twin(groups)[triples[1]]
    facts, fact = fact_keys(select(triples, rows), groups, num_nodes).unique(return_inverse=True)
    # The sum wraps round, so it is as evenly spread as one hash. A minimum would favour twins.
    combined = torch.zeros_like(facts).index_add_(0, fact, hashes[rows])
    hashes[rows] = combined[fact].bitwise_and_(2**63 - 1)
    return len(fact) - len(facts)


def _can_be_held_out(
    hashes: Tensor, triples: Triples, num_nodes: int, num_relations: int
) -> Tensor:
    """Each entity and relation keeps its triple with the highest hash in training."""
    head, rel, tail = triples
    of_entity = hashes.new_full((num_nodes,), -1)
    of_entity.scatter_reduce_(0, head, hashes, "amax").scatter_reduce_(0, tail, hashes, "amax")
    of_relation = hashes.new_full((num_relations,), -1).scatter_reduce_(0, rel, hashes, "amax")
    free = (hashes != of_entity[head]) & (hashes != of_entity[tail]) & (hashes != of_relation[rel])
    return free & ~torch.isin(hashes, of_relation)  # Its twins have other relations, and stay too.


def split(
    triples: Triples,
    entities: Sequence[str],
    relations: Sequence[str],
    sizes: tuple[int, int],
    eligible: Tensor,
    seed: int,
) -> tuple[Triples, Triples, Triples, list[str]]:
    """Splits distinct triples into train, valid and test, with every entity and relation in train.

    The triples with the lowest hashes are held out. A hash depends on the labels and the seed
    alone, so row order does not matter, and most triples keep their split when the graph grows.
    Only the ``eligible`` triples are, and twins go together. The last value holds notes.
    """
    head, rel, tail = triples
    entity_hash, relation_hash = _hash_labels(entities), _hash_labels(relations)
    hashes = scramble(entity_hash[head], relation_hash[rel], entity_hash[tail], seed=seed)
    repeats = _join_twins(hashes, triples, len(entities), len(relations))
    free = _can_be_held_out(hashes, triples, len(entities), len(relations))

    wanted, choices = sum(sizes), hashes[free & eligible]
    count = min(wanted, len(choices))
    lowest = choices.topk(count, largest=False).values
    if not eligible.all():
        free &= torch.isin(hashes, lowest)  # A twin in another relation has the same hash.

    def among_lowest(size: int) -> Tensor:
        return free & (hashes <= (lowest[size - 1] if size else -1))

    held_out = among_lowest(count)
    in_test = among_lowest(round(count * sizes[1] / max(wanted, 1)))

    notes = []
    if repeats:
        notes.append(
            f"{repeats:,} triple(s) state another's fact again, by a symmetric, inverse or "
            "duplicate relation. Each is in the same split as its twin."
        )
    if count < wanted:
        notes.append(
            f"Only {count:,} of the {wanted:,} triples asked for could be held out "
            "while keeping every entity and relation in training."
        )
    train, valid, test = (
        select(triples, rows) for rows in (~held_out, held_out & ~in_test, in_test)
    )
    return train, valid, test, notes
