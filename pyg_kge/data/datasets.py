"""The named benchmark graphs: verified downloads, a cache, and PyG dataset classes."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from torch_geometric.data import InMemoryDataset

from .example import example
from .graph import SPLITS, KnowledgeGraph
from .io.options import ROLES, ReadOptions
from .io.reading import read_triples

SOURCES = json.loads(Path(__file__).with_name("datasets.json").read_text())
NAMES = ("example", *SOURCES)
Root = str | os.PathLike | None


def _fetch(name: str, file: str, root: Root) -> Path:
    """Returns a verified file, downloading it if it is missing. Nothing is written otherwise."""
    # These are slow to import, and users' own graphs do not need them.
    import pooch

    from .download import download

    source = SOURCES[name]
    digest, url = source["sha256"][file], f"{source['url']}/{file}"
    folder = Path(root or os.environ.get("PYG_KGE_DATA") or pooch.os_cache("pyg_kge")).expanduser()
    path = folder / name / "raw" / file

    def is_whole(candidate: Path) -> bool:
        if digest:
            return pooch.file_hash(str(candidate)) == digest
        return len(candidate.read_bytes().splitlines()) == source["train_triples"]

    if not path.exists():
        download(name, url, path, digest, is_whole)
    elif not is_whole(path):
        raise ValueError(f"{path} is truncated or changed. Delete it, or replace it with {url}.")
    return path


def load(name: str, root: Root = None) -> KnowledgeGraph:
    """Loads a benchmark graph, and downloads it first if need be.

    Args:
        name: One of ``NAMES``. ``"example"`` is built in.
        root: Holds ``NAME/raw``. By default ``$PYG_KGE_DATA``, or the user's cache.

    Returns:
        The graph, with its published splits.

    Example:
        >>> datasets.load("example")
        KnowledgeGraph(entities=254, relations=10, train=1096, valid=137, test=137)
    """
    name = name.lower()
    if name not in NAMES:
        raise ValueError(f"Unknown dataset {name!r}. The names are: {', '.join(NAMES)}.")
    if name == "example":
        graph = KnowledgeGraph.read(example())
    else:
        files = {split: _fetch(name, f"{split}.txt", root) for split in SPLITS}
        graph = KnowledgeGraph.read(files, columns=(1, 2, 3), header=False, separator="\t")
    graph.name = name
    return graph


def has_false_triples(name: str | None, split: str) -> bool:
    """Whether :func:`false_triples` has any for this graph and split."""
    return f"{split}_negatives.txt" in SOURCES.get(name, {}).get("sha256", {})


def false_triples(name: str, split: str, root: Root = None) -> pd.DataFrame:
    """Loads the triples that CoDEx's annotators verified as false.

    Args:
        name: ``"codex-s"`` or ``"codex-m"``.
        split: ``"valid"`` or ``"test"``.
        root: As for :func:`load`.

    Returns:
        The columns ``head``, ``relation`` and ``tail``.

    Example:
        >>> len(datasets.false_triples("codex-s", "test"))  # doctest: +SKIP
        1828
    """
    if not has_false_triples(name, split):
        raise ValueError(
            f"{name} has no false {split} triples; codex-s and codex-m have valid and test ones."
        )
    path = _fetch(name, f"{split}_negatives.txt", root)
    labels = read_triples(path, ReadOptions((1, 2, 3), False, "\t")).labels
    return pd.DataFrame({role: column.to_pandas() for role, column in zip(ROLES, labels)})


class KGDataset(InMemoryDataset):
    """One split of a named graph as a PyG dataset, like ``FB15k_237``.

    Args:
        root, name: As for :func:`load`.
        split: ``"train"``, ``"valid"`` (or ``"val"``) or ``"test"``.
        transform: Applied to the ``Data`` at each access.

    Example:
        >>> dataset = datasets.KGDataset(None, "example", "test")
        >>> dataset[0].num_edges, dataset.graph.entities[0]
        (137, 'Americas')
    """

    def __init__(
        self, root: Root, name: str, split: str = "train", transform: Callable | None = None
    ) -> None:
        # No root is passed on: PyG would write a pickled copy there.
        super().__init__(None, transform)
        split = "valid" if split == "val" else split
        if split not in SPLITS:
            raise ValueError(f"Unknown split {split!r}: use train, valid or test.")
        self.graph = load(name, root)
        self.data, self.slices = self.collate([getattr(self.graph, split).clone()])


class CoDEx(KGDataset):
    """CoDEx (Safavi and Koutra, 2020) as a PyG dataset.

    Args:
        size: ``"s"``, ``"m"`` or ``"l"``.
        root, split, transform: As for :class:`KGDataset`.

    Example:
        >>> datasets.CoDEx(None, "s", "test")[0].num_edges  # doctest: +SKIP
        1828
    """

    def __init__(
        self, root: Root, size: str = "s", split: str = "train", transform: Callable | None = None
    ) -> None:
        super().__init__(root, f"codex-{size}", split, transform)
