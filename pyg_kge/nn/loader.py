"""A faster ``KGTripletLoader``."""

from collections.abc import Iterator

import torch
from torch.utils.data import RandomSampler, SequentialSampler
from torch_geometric.nn.kge.loader import KGTripletLoader

from ..data.triples import Triples, select


class TripletLoader(KGTripletLoader):
    """Cuts batches from one permutation on the device, where PyG builds a Python list for each."""

    def __iter__(self) -> Iterator[Triples]:  # type: ignore[override]
        count, sampler = len(self.head_index), self.sampler
        in_order = type(sampler) is SequentialSampler
        shuffled = (
            type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == count
        )
        if self.num_workers or not self.batch_size or not (shuffled or in_order):
            return super().__iter__()
        triples, size = (self.head_index, self.rel_type, self.tail_index), self.batch_size
        starts = range(0, len(self) * size, size)
        if in_order:
            return (select(triples, slice(start, start + size)) for start in starts)
        order = torch.randperm(count, generator=self.generator, device="cpu")
        order = order.to(self.head_index.device)
        return (select(triples, order[start : start + size]) for start in starts)
