"""A hub has a query for each of its edges, so no query may cost as much as all of them."""

import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_kge import Paths


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.size = max([self.size, *sizes])
        return result


def star(leaves, **options):
    """Entity 0 has every other as a tail of relation 0, and two in three of relation 1."""
    first = torch.arange(1, leaves + 1)
    tails = torch.cat([first, first[first % 3 > 0]])
    rel = (torch.arange(len(tails)) >= leaves).long()
    return Paths(leaves + 1, 2, torch.stack([torch.zeros_like(tails), tails]), rel, **options)


def test_memory_does_not_grow_as_queries_times_degree():
    leaves, targets = 5000, torch.arange(1, 257)
    with LargestTensor() as largest:
        model = star(leaves)
        model.score(model.encode(targets * 0, targets * 0, targets), targets)
    assert largest.size < 20 * leaves


def test_a_query_from_a_hub_takes_steps_for_its_candidates_only():
    """With a step for each edge, the limit of 2^19 would stop it before the last ones."""
    model = star(
        800_000, max_length=1, rules=torch.tensor([0, 50])
    )  # Relation 1 implies relation 0.
    model.weight.data[0] = 1
    query, tails = (
        model.encode(torch.tensor([0]), torch.tensor([0])),
        torch.tensor([1, 3, 799_998, 799_999]),
    )
    assert model.score(query, tails).tolist() == [[1, 0, 0, 1]]


def test_skipping_ahead_finds_the_same_paths():
    model = star(300, max_fan_out=4)
    model.weight.data.normal_()
    target, tails = torch.arange(1, 40), torch.randperm(301)[:60]
    query = model.encode(target * 0, target % 2, target)
    assert_close(model.score(query, tails), model.score(query)[:, tails])
    asked = model.encode(target * 0, target % 2)
    assert_close(model.score(asked, target[:, None]), model.score(asked).gather(1, target[:, None]))
