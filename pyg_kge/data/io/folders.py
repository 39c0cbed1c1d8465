"""Which of a folder's files are the splits, and which give names to their numbers."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from .cells import as_text, read_cells
from .options import ReadOptions
from .reading import LabelledTriples

_SPLIT_WORDS = {
    "train": "train|training",
    "valid": "valid|validation|val|dev",
    "test": "test|testing",
}
_PART = r"([-_ ]?(part)?[-_ ]?\d+(-of-\d+)?)?"
# As in RotatE's code, LibKGE and OpenKE. The last has the names first.
_NAME_FILES = {
    "entity": ("entities.dict", "entity_ids.del", "entity2id.txt"),
    "relation": ("relations.dict", "relation_ids.del", "relation2id.txt"),
}


def split_files(folder: Path) -> dict[str, list[Path]]:
    """Returns each split's file, or its numbered parts."""
    files = sorted(file for file in folder.iterdir() if file.is_file())
    for ending in (_PART, "2id"):
        found: dict[str, dict[str, Path]] = {}
        for split, words in _SPLIT_WORDS.items():
            for file in files:
                if stem := re.match(rf"({words}){ending}(?=\.|$)", file.name.lower()):
                    parts = found.setdefault(split, {})
                    if (other := parts.setdefault(stem[0][len(stem[1]) :], file)) != file:
                        raise ValueError(
                            f"{folder} has two {split} files: {other.name} and {file.name}."
                        )
        if "train" in found:
            return {split: list(parts.values()) for split, parts in found.items()}
    if (folder / "raw").is_dir():
        return split_files(folder / "raw")
    raise FileNotFoundError(
        f"{folder} has no train file. Expected train.*, and optionally valid.* and test.*."
    )


def options_for(file: Path, options: ReadOptions) -> ReadOptions:
    is_openke = file.stem.endswith("2id") and not options.wanted
    return replace(options, columns=(1, 3, 2), header=False) if is_openke else options


def give_names(folder: Path, parts: list[LabelledTriples], encoding: str | None) -> list[Path]:
    """Replaces numbers by their names, in place. Returns the files that did so."""
    used = []
    for kind, positions in (("entity", (0, 2)), ("relation", (1,))):
        files = [folder / name for name in _NAME_FILES[kind] if (folder / name).is_file()]
        cells = read_cells(files[0], ReadOptions(encoding=encoding)) if files else None
        if not cells or len(cells.columns) < 2:
            continue
        ids, names = (as_text(column) for column in cells.columns[:2])
        if "2id" in files[0].name:
            ids, names = names, ids
        complete = pc.and_(pc.not_equal(ids, ""), pc.not_equal(names, ""))
        ids, names = ids.filter(complete), names.filter(complete)
        columns = [(part.labels, position) for part in parts for position in positions]
        rows = [pc.index_in(labels[position], ids.combine_chunks()) for labels, position in columns]
        if not any(found.null_count for found in rows):
            if len(names.unique()) < len(names):
                raise ValueError(f"{files[0]} gives two numbers the same name.")
            for (labels, position), found in zip(columns, rows):
                labels[position] = names.take(found)
            used.append(files[0])
        elif "2id" in parts[0].where:
            raise ValueError(f"{files[0]} lacks a number that the triples use.")
    return used
