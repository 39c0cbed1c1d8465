"""Writes a file whole or not at all, and checksums tensors."""

import os
import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

PARTIAL = ".partial"


def as_path(path: str | os.PathLike) -> Path:
    return Path(path).expanduser()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def replace(path: Path, write: Callable[[Path], object]) -> None:
    """Writes beside ``path`` and renames, so that a kill or a full disk leaves the old file."""
    # A folder, so that a library's own temporary files are cleared with it.
    scratch = path.with_name(path.name + PARTIAL)
    new = scratch / path.name
    try:
        remove(scratch)
        scratch.mkdir()
        new.touch()
        mode = new.stat().st_mode  # By the umask. safetensors would keep it to its owner.
        write(new)
        if new.stat().st_mode != mode:
            new.chmod(mode)
        with open(new, "rb+") as file:
            os.fsync(file.fileno())
        new.replace(path)
    except (OSError, SafetensorError) as error:
        raise OSError(
            f"Could not write {path}: {error}. What was saved before is intact."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    replace(path, lambda new: new.write_text(text, encoding="utf-8"))


def write_new(path: Path, write: Callable[[Path], object], overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass `overwrite=True`.")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace(path, write)


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            as_bytes = tensors[name].detach().cpu().reshape(-1).view(torch.uint8)
            total = zlib.crc32(as_bytes.numpy().data, total)
    return total
