"""Twins: triples that state one fact twice.

They come from a symmetric relation listed both ways, or from a relation with an inverse or a
duplicate. Relations that overlap only in part have no twins: there, one is evidence for the other.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .triples import Triples, contains, invert, pack, pair_keys, select, with_inverses

# Two relations are twins if each has this fraction of the other's pairs.
TWIN_FRACTION = 0.8
MIN_SHARED_PAIRS = 2


def _with_shared_ends(triples: Triples, num_nodes: int) -> Triples:
    """Keeps the triples whose two entities have another triple between them."""
    pairs = pair_keys(triples[0], triples[2], num_nodes)
    ordered = np.sort(pairs.numpy())
    repeated = torch.from_numpy(ordered[1:][ordered[1:] == ordered[:-1]])
    return select(triples, contains(repeated, pairs))


def relation_overlaps(
    triples: Triples, num_nodes: int, num_relations: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lists ``(r, s, fraction)``: that fraction of the pairs of ``r`` are also pairs of ``s``.

    Takes distinct triples. Both relations may be inverse ones. Self loops do not count.
    """
    triples = select(triples, triples[0] != triples[2])
    sizes = triples[1].bincount(minlength=num_relations).repeat(2).numpy()
    source, rel, target = with_inverses(*_with_shared_ends(triples, num_nodes), num_relations)
    pairs, pair = np.unique((source * num_nodes + target).numpy(), return_inverse=True)
    entries = np.ones(len(pair), np.int64), (pair, rel.numpy())
    relations_of_pair = sparse.csr_array(entries, shape=(len(pairs), 2 * num_relations))
    shared = (relations_of_pair.T @ relations_of_pair).tocoo()
    kept = (shared.row != shared.col) & (shared.data >= MIN_SHARED_PAIRS)
    first, second = shared.row[kept], shared.col[kept]
    return first, second, shared.data[kept] / sizes[first]


def twin_groups(triples: Triples, num_nodes: int, num_relations: int) -> Tensor:
    """Returns a number ``[2R]`` for each relation and inverse relation, which twins share."""
    from scipy.sparse.csgraph import connected_components  # Slow, and predicting has no use for it.

    first, second, fraction = relation_overlaps(triples, num_nodes, num_relations)
    size = 2 * num_relations
    covered = sparse.csr_array((fraction >= TWIN_FRACTION, (first, second)), shape=(size, size))
    mutual = covered.multiply(covered.T).tocsr()
    mutual.eliminate_zeros()
    return torch.from_numpy(connected_components(mutual, directed=False)[1]).long()


def has_twin(groups: Tensor) -> Tensor:
    """Returns which relations ``[2R]`` share their group with another."""
    return groups.bincount()[groups] > 1


def fact_keys(triples: Triples, groups: Tensor, num_nodes: int) -> Tensor:
    """Returns one integer a triple, which its twins share."""
    num_relations = len(groups) // 2
    forward, backward = (
        pack(source, groups[rel], target, num_nodes, num_relations)
        for source, rel, target in (triples, invert(*triples, num_relations))
    )
    return torch.minimum(forward, backward)
