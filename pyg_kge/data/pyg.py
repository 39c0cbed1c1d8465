"""Takes triples out of PyG's ``Data`` and ``HeteroData``."""

from collections import Counter
from itertools import accumulate

import torch
from torch_geometric.data import Data, HeteroData

from .triples import Triples, concatenate, select, triples_of

MASKS = {"train": ("train_mask",), "valid": ("val_mask", "valid_mask"), "test": ("test_mask",)}


def _masked(store: Data, triples: Triples) -> dict[str, Triples]:
    """Splits by the masks that are on edges. An edge under a held-out mask never trains."""
    masks = {
        split: store[name].cpu().bool()
        for split, names in MASKS.items()
        for name in names
        if name in store and store[name].shape == triples[0].shape
    }
    train = masks.get("train", torch.ones_like(triples[0], dtype=torch.bool))
    for split in masks.keys() - {"train"}:
        train = train & ~masks[split]
    return {split: select(triples, mask) for split, mask in {**masks, "train": train}.items()}


def _stores(data: Data | HeteroData, offsets: dict[str, int], types: list) -> list[tuple[Data, Triples]]:
    if any("edge_label_index" in store for store in data.edge_stores):
        raise ValueError("This is RandomLinkSplit's output, whose edge_index is not its split. Pass the whole graph.")
    if isinstance(data, HeteroData):
        stores = []
        for kind, store in data.edge_items():
            head, tail = store.edge_index.cpu().long()
            rel = torch.full_like(head, types.index(kind))
            stores.append((store, (head + offsets[kind[0]], rel, tail + offsets[kind[2]])))
        return stores
    if "edge_index" not in data or "edge_type" not in data or data.edge_type.shape != data.edge_index.shape[1:]:
        raise ValueError("A Data object needs edge_index [2, E] and edge_type [E].")
    head, rel, tail = (column.cpu().long() for column in triples_of(data))
    return [(data, (head, rel, tail))]


def read_pyg(given: dict[str, Data | HeteroData]) -> tuple[list[str], list[str], dict[str, Triples]]:
    """Returns labels for the entities and relations, and the triples of each split present."""
    first = given["train"]
    offsets: dict[str, int] = {}
    types: list = []
    if isinstance(first, HeteroData):
        types = sorted({kind for data in given.values() for kind in data.edge_types})
        sizes: Counter[str] = Counter()
        for data in given.values():
            sizes |= Counter({kind: store.num_nodes or 0 for kind, store in data.node_items()})
            for kind, store in data.edge_items():
                for end, index in zip(kind[::2], store.edge_index):
                    sizes[end] = max(sizes[end], int(index.max()) + 1 if len(index) else 0)
        offsets = dict(zip(sorted(sizes), accumulate([0] + [sizes[kind] for kind in sorted(sizes)])))
        entities = [f"{kind}:{i}" for kind in sorted(sizes) for i in range(sizes[kind])]
        names = [kind[1] for kind in types]
        relations = [kind[1] if names.count(kind[1]) == 1 else "__".join(kind) for kind in types]

    pieces: dict[str, list[Triples]] = {}
    for name, data in given.items():
        for store, triples in _stores(data, offsets, types):
            masked = _masked(store, triples)
            if len(given) > 1:
                masked = {name: masked.get(name, triples)}
            for split, piece in masked.items():
                pieces.setdefault(split, []).append(piece)
    splits = {split: concatenate(*parts) for split, parts in pieces.items()}
    if not splits or not len(splits["train"][0]):
        raise ValueError("The graph has no training triples.")

    if not isinstance(first, HeteroData):
        head, rel, tail = concatenate(*splits.values())
        stated = [data.num_nodes for data in given.values() if "num_nodes" in data or "x" in data]
        entities = [str(i) for i in range(max(stated or [int(max(head.max(), tail.max())) + 1]))]
        relations = [str(i) for i in range(int(rel.max()) + 1)]
    return entities, relations, splits
