"""Opens a file as UTF-8 text, whatever its compression and encoding."""

import io
import lzma
import zipfile
from pathlib import Path
from typing import IO

import pyarrow as pa

MAX_BYTES = 4 * 2**30
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")


def _open_zipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a folder of its own to each archive.
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files, not one. Unpack it first.")
        return archive.open(names[0])


def _open(path: Path) -> IO[bytes]:
    """pyarrow unpacks the other kinds, by their suffix."""
    if path.suffix.lower() == ".zip":
        return _open_zipped(path)
    return lzma.open(path) if path.suffix.lower() == ".xz" else pa.input_stream(path)


def content_suffix(path: Path) -> str:
    """Returns ``.ttl`` for ``facts.ttl.gz``, and for an archive of ``facts.ttl``."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        return Path(_open_zipped(path).name).suffix.lower()
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB a file.")


def read_text(path: Path, encoding: str | None) -> bytes:
    """Returns the text as UTF-8, with ``\\n`` for each line end and no byte order marks."""
    blocks, size = [], 0
    try:
        with io.TextIOWrapper(_open(path), encoding or "utf-8") as file:
            while block := file.read(2**22):
                if "\0" in block:
                    raise UnicodeError
                blocks.append(block.replace("\ufeff", "").encode())
                size += len(blocks[-1])
                check_size(path, size)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding with `encoding` "
            "(such as latin-1, cp1252 or utf-16), or save it as UTF-8 CSV."
        ) from None
    except LookupError:
        raise ValueError(f"`encoding` {encoding!r} is not a known encoding.") from None
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read whole: {error}") from None
    if blocks and not blocks[-1].endswith(b"\n"):
        blocks.append(b"\n")
    return b"".join(blocks)
