"""The named benchmark graphs: verified downloads, a cache, and PyG dataset classes."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from torch_geometric.data import InMemoryDataset

from .example import example
from .graph import SPLITS, KnowledgeGraph
from .layout import ReadOptions
from .reading import read_triples

SOURCES = json.loads(Path(__file__).with_name("datasets.json").read_text())
NAMES = ("example", *SOURCES)
Root = str | os.PathLike | None


def _fetch(name: str, file: str, root: Root) -> Path:
    """Returns a verified file, downloading it if it is missing. Nothing is written otherwise."""
    import pooch  # Slow to import, and users' own graphs do not need it.

    source = SOURCES[name]
    digest, url = source["sha256"][file], f"{source['url']}/{file}"
    folder = Path(root or os.environ.get("PYG_KGE_DATA") or pooch.os_cache("pyg_kge")).expanduser()
    path = folder / name / "raw" / file

    def is_whole(candidate: str | Path) -> bool:
        if digest:
            return pooch.file_hash(str(candidate)) == digest
        return len(Path(candidate).read_bytes().splitlines()) == source["train_triples"]

    def download(url: str, target: str, _: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, target, None)
        if not is_whole(target):
            raise ValueError("the download is truncated or corrupt")

    if not path.exists():
        try:
            pooch.retrieve(url, digest, file, path.parent, downloader=download)
        except (OSError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else type(error).__name__
            raise OSError(f"Could not fetch {name} ({cause}). Download {url} and put it at {path}.") from None
    elif not is_whole(path):
        raise ValueError(f"{path} is truncated or changed. Delete it, or replace it with {url}.")
    return path


def load(name: str, root: Root = None) -> KnowledgeGraph:
    """Returns a benchmark graph with its published splits, or the built-in ``"example"``.

    Files live in ``ROOT/NAME/raw``, where the root is ``root``, ``$PYG_KGE_DATA`` or the user's cache.
    """
    name = name.lower()
    if name not in NAMES:
        raise ValueError(f"Unknown dataset {name!r}. The names are: {', '.join(NAMES)}.")
    if name == "example":
        graph = KnowledgeGraph.read(example())
    else:
        files = [_fetch(name, f"{split}.txt", root) for split in SPLITS]
        graph = KnowledgeGraph.read(files[0].parent, columns=(1, 2, 3), header=False, separator="\t")
    graph.name = name
    return graph


def false_triples(name: str, split: str, root: Root = None) -> pd.DataFrame:
    """Returns the triples that CoDEx's annotators verified as false, for ``"valid"`` or ``"test"``."""
    file = f"{split}_negatives.txt"
    if file not in SOURCES.get(name, {}).get("sha256", {}):
        raise ValueError(f"{name} has no false {split} triples; codex-s and codex-m have valid and test ones.")
    return read_triples(_fetch(name, file, root), ReadOptions((1, 2, 3), False, "\t")).table.to_pandas()


class KGDataset(InMemoryDataset):
    """One split of a named graph as a PyG dataset, like ``FB15k_237``. ``dataset.graph`` has the labels."""

    def __init__(self, root: Root, name: str, split: str = "train", transform: Callable | None = None) -> None:
        # No root is passed on: PyG would write a pickled copy there.
        super().__init__(None, transform)
        split = "valid" if split == "val" else split
        self.graph = load(name, root)
        self.graph.triples(split)
        self.data, self.slices = self.collate([getattr(self.graph, split).clone()])


class CoDEx(KGDataset):
    """CoDEx (Safavi and Koutra, 2020) in size ``"s"``, ``"m"`` or ``"l"``."""

    def __init__(self, root: Root, size: str = "s", split: str = "train", transform: Callable | None = None) -> None:
        super().__init__(root, f"codex-{size}", split, transform)
