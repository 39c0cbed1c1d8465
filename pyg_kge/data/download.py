"""Downloads a file, whole or not at all."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import pooch
import requests

BUSY_STATUSES = (429, 500, 502, 503, 504)
RETRY_SECONDS = (1, 3, 9)
_LONGEST_WAIT = 60


def _get(url: str, target: str) -> None:
    """Waits and asks again while the server says that it is busy."""
    waits = list(RETRY_SECONDS)
    while True:
        try:
            pooch.HTTPDownloader(timeout=30)(url, target, None)
            return
        except requests.HTTPError as error:
            response = error.response
            assert response is not None
            if response.status_code not in BUSY_STATUSES or not waits:
                raise ValueError(f"HTTP {response.status_code} {response.reason}") from None
        asked = response.headers.get("Retry-After", "")
        time.sleep(max(waits.pop(0), min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else 0))


def download(
    name: str, url: str, path: Path, digest: str | None, is_whole: Callable[[Path], bool]
) -> None:
    def checked(url: str, target: str, _: object) -> None:
        os.unlink(target)  # Pooch made it for its owner alone. A new file follows the umask.
        _get(url, target)
        if not is_whole(Path(target)):
            raise ValueError("the download is truncated or corrupt")

    try:
        pooch.retrieve(url, digest, path.name, path.parent, downloader=checked)
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, requests.RequestException) else error
        message = f"Could not fetch {name} ({cause}). Download {url} and put it at {path}."
        raise OSError(message) from None
