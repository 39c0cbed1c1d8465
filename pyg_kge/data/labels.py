"""Looks labels up, and suggests near ones for a label that is unknown."""

import difflib
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

SUGGESTIONS = 3
_SHORT_LIST = 2000
_MIN_SIMILARITY = 0.6


def look_up(kind: str, labels: Sequence[str], ids: dict[str, int]) -> Tensor:
    """Returns each label's index. ``kind`` is what the error calls an unknown one."""
    try:
        return torch.tensor([ids[label] for label in labels], dtype=torch.long, device="cpu")
    except KeyError as error:
        unknown = error.args[0]
    close = _near_matches(str(unknown).casefold()[:200], list(ids))
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    raise ValueError(f"Unknown {kind} {unknown!r}.{hint}")


def _short_list(text: str, labels: list[str]) -> list[str]:
    """Picks the labels that share the most fragments with ``text``, and are of similar length."""
    fragments = sorted({text[i : i + 3] for i in range(max(1, len(text) - 2))})[:24]
    lowered = pd.Series(labels, dtype="string[pyarrow]").str.lower()
    shared = sum(lowered.str.contains(part, regex=False).astype(int) for part in fragments)
    length_gap = (lowered.str.len() - len(text)).abs()
    return [labels[i] for i in (shared - length_gap / 100).nlargest(_SHORT_LIST).index]


def _near_matches(text: str, labels: list[str]) -> list[str]:
    # Comparing with millions of labels in full would take minutes.
    similarity = {
        label: difflib.SequenceMatcher(None, text, label.casefold()[-200:]).ratio()
        for label in _short_list(text, labels)
    }
    similar = [label for label, ratio in similarity.items() if ratio >= _MIN_SIMILARITY]
    similar.sort(key=lambda label: -similarity[label])
    containing = [label for label in similarity if text in label.casefold()]
    return list(dict.fromkeys(similar + containing))[:SUGGESTIONS]
