"""Takes triples out of PyG's ``Data`` and ``HeteroData``."""

from collections import Counter, defaultdict
from itertools import accumulate

import torch
from torch_geometric.data import Data, HeteroData

from ..triples import Triples, concatenate, contains, select, sorted_unique

# What PyG's datasets call each split, as in `val_mask` or `valid_edge_index`.
PREFIXES = {"train": ("train",), "valid": ("val", "valid"), "test": ("test",)}
Splits = dict[str, Triples]
EdgeType = tuple[str, str, str]


def read_pyg(
    given: dict[str, Data | HeteroData], trust_types: bool
) -> tuple[list[str], list[str], Splits]:
    """Returns labels for the entities and relations, and the triples of each split present.

    With ``trust_types``, edge types that look summed are taken as they are.
    """
    for data in given.values():
        if any("edge_label_index" in store for store in data.edge_stores):
            raise ValueError(
                "This is RandomLinkSplit's output, whose edge_index is not its split. "
                "Pass the whole graph."
            )
    if isinstance(given["train"], HeteroData):
        return _read_heterogeneous(given)
    return _read_homogeneous(given, trust_types)


def _attributes(store: Data, suffix: str) -> dict[str, str]:
    """Returns the name of each split's attribute ``PREFIX_suffix``, where the store has one."""
    names = {f"{prefix}_{suffix}": split for split in PREFIXES for prefix in PREFIXES[split]}
    return {split: name for name, split in names.items() if name in store}


def _split_by_masks(store: Data, triples: Triples) -> Splits:
    """Uses the masks that are on edges. An edge under a held-out mask never trains."""
    masks = {
        split: store[name].cpu().bool()
        for split, name in _attributes(store, "mask").items()
        if store[name].shape == triples[0].shape
    }
    train = masks.pop("train", torch.ones_like(triples[0], dtype=torch.bool))
    for held_out in masks.values():
        train = train & ~held_out
    return {split: select(triples, mask) for split, mask in (masks | {"train": train}).items()}


def _join(pieces: list[tuple[str, Triples, Splits]], one_object: bool) -> Splits:
    """Takes (the split that an object was given as, its triples, the splits that it carries)."""
    parts = defaultdict(list)
    for given_as, triples, carried in pieces:
        wanted = carried if one_object else {given_as: carried.get(given_as, triples)}
        for split, piece in wanted.items():
            parts[split].append(piece)
    if not any(len(piece[0]) for piece in parts["train"]):
        raise ValueError("The graph has no training triples.")
    return {split: concatenate(*parts[split]) for split in parts}


def _triples(data: Data, index_name: str) -> Triples:
    type_name = index_name.replace("index", "type")
    present = index_name in data and type_name in data
    if not present or data[type_name].shape != data[index_name].shape[1:]:
        raise ValueError(f"A Data object needs {index_name} [2, E] and {type_name} [E].")
    head, tail = data[index_name].cpu().long()
    return head, data[type_name].cpu().long(), tail


def _refuse_summed_types(head: torch.Tensor, rel: torch.Tensor, tail: torch.Tensor) -> None:
    """``ToUndirected`` leaves sorted edges, one each way for a pair, with their types summed."""
    if len(rel.unique()) < 2:
        return
    size = int(max(head.max(), tail.max())) + 1
    pairs = head * size + tail
    if not (pairs.diff() > 0).all():
        return
    reversed_pairs, order = (tail * size + head).sort()
    if torch.equal(reversed_pairs, pairs) and torch.equal(rel[order], rel):
        raise ValueError(
            "This looks like ToUndirected's output, whose edge_type is the sum of the merged "
            "edges' types. Pass the graph from before it: the models add inverses themselves. "
            "If the types are right, name them with `relations`."
        )


def _read_homogeneous(
    given: dict[str, Data], trust_types: bool
) -> tuple[list[str], list[str], Splits]:
    pieces = []
    for name, data in given.items():
        listed = _attributes(data, "edge_index")
        if "train" in listed:  # As in RelLinkPredDataset, whose edge_index is for message passing.
            carried = {split: _triples(data, index_name) for split, index_name in listed.items()}
            pieces.append((name, select(carried["train"], slice(0)), carried))
            continue
        triples = _triples(data, "edge_index")
        if not trust_types:
            _refuse_summed_types(*triples)
        pieces.append((name, triples, _split_by_masks(data, triples)))
    splits = _join(pieces, one_object=len(given) == 1)

    head, rel, tail = concatenate(*splits.values())
    stated = [data.num_nodes for data in given.values() if "num_nodes" in data or "x" in data]
    num_nodes = max(stated) if stated else int(max(head.max(), tail.max())) + 1
    entities, relations = (list(map(str, range(n))) for n in (num_nodes, int(rel.max()) + 1))
    return entities, relations, splits


def _node_counts(given: dict[str, HeteroData]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for data in given.values():
        for node_type, store in data.node_items():
            counts[node_type] = max(counts[node_type], store.num_nodes or 0)
        for (head_type, _, tail_type), store in data.edge_items():
            for node_type, index in zip((head_type, tail_type), store.edge_index):
                counts[node_type] = max(
                    counts[node_type], int(index.max()) + 1 if len(index) else 0
                )
    return dict(sorted(counts.items()))


def node_table(
    given: dict[str, HeteroData], labels: list[str]
) -> tuple[list[str] | None, list[str]]:
    """Returns the entities' names, if any node type has them, and their types."""
    names: list[str] = []
    types: list[str] = []
    stores = dict(given["train"].node_items())
    for node_type, count in _node_counts(given).items():
        store = stores.get(node_type, {})
        own = store.get("name", store.get("names", labels[len(types) : len(types) + count]))
        if len(own) != count:
            raise ValueError(f"{node_type} has {count:,} nodes, but {len(own):,} names.")
        names += map(str, own)
        types += [node_type] * count
    if len(types) != len(labels):
        raise ValueError(f"The graph has {len(types):,} nodes, but {len(labels):,} entity labels.")
    return None if names == labels else names, types


def _read_heterogeneous(given: dict[str, HeteroData]) -> tuple[list[str], list[str], Splits]:
    counts = _node_counts(given)
    offsets = dict(zip(counts, accumulate(counts.values(), initial=0)))
    entities = [f"{node_type}:{i}" for node_type, count in counts.items() for i in range(count)]
    types = sorted({edge_type for data in given.values() for edge_type in data.edge_types})
    uses = Counter(name for _, name, _ in types)
    relations = [kind[1] if uses[kind[1]] == 1 else "__".join(kind) for kind in types]

    pieces = []
    for name, data in given.items():
        for edge_type, store in data.edge_items():
            head, tail = store.edge_index.cpu().long()
            rel = torch.full_like(head, types.index(edge_type))
            triples = head + offsets[edge_type[0]], rel, tail + offsets[edge_type[2]]
            pieces.append((name, triples, _split_by_masks(store, triples)))
    splits = _join(pieces, one_object=len(given) == 1)
    return entities, relations, _follow_forward_edges(splits, types, len(entities))


def _follow_forward_edges(splits: Splits, types: list[EdgeType], num_nodes: int) -> Splits:
    """Moves each ``rev_`` edge to the split of the edge that it reverses."""
    forward_types = [
        (tail, name.removeprefix("rev_"), head) if name.startswith("rev_") else None
        for head, name, tail in types
    ]
    forward_of = [types.index(kind) if kind in types else -1 for kind in forward_types]
    if len(splits) == 1 or max(forward_of) < 0:
        return splits

    everything = head, rel, tail = concatenate(*splits.values())
    split_of = torch.cat([torch.full_like(one[0], i) for i, one in enumerate(splits.values())])
    keys = (rel * num_nodes + head) * num_nodes + tail
    # Negative, and so in no split, for an edge that reverses nothing.
    forward_keys = (rel.new_tensor(forward_of)[rel] * num_nodes + tail) * num_nodes + head
    target = split_of.clone()
    for number in range(len(splits)):
        target[contains(sorted_unique(keys[split_of == number]), forward_keys)] = number
    return {name: select(everything, target == number) for number, name in enumerate(splits)}
