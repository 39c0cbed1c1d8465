"""Tensors on disk, with a checksum and some JSON about them. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..files import checksum, replace


def damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"The run is damaged: {path} cannot be read ({cause}).")


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undoes :func:`prefixed`, and leaves out the other tensors."""
    names = (name for name in tensors if name.startswith(prefix))
    return {name.removeprefix(prefix): tensors[name] for name in names}


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], about: object = None, run_id: str | None = None
) -> None:
    own, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        # Tied weights are saved twice, since safetensors refuses shared memory.
        own[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    metadata = {"crc32": str(checksum(own)), "about": json.dumps(about)}
    if run_id:
        metadata["run_id"] = run_id
    replace(path, lambda new: save_file(own, new, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any, str | None]:
    """Returns the tensors, what was written about them, and their run's id."""
    try:
        path.open("rb").close()  # safetensors reports a lack of permission as a missing file.
        with torch.device("cpu"), safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata()
            tensors = {name: file.get_tensor(name) for name in names}
        if str(checksum(tensors)) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        return tensors, json.loads(metadata["about"]), metadata.get("run_id")
    except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from None
