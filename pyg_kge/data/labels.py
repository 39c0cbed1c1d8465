"""Looks ids and names up, and says why one cannot be."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from unicodedata import normalize

import torch
from torch import Tensor

SUGGESTIONS, LISTED_MATCHES = 3, 10
_MIN_SIMILARITY = 60  # Percent.
_LONGEST_COMPARED = 200


class Labels:
    """An id comes first, then a name, then a name in any case. ``kind`` is what errors call one."""

    def __init__(
        self,
        kind: str,
        labels: list[str],
        names: list[str] | None = None,
        types: list[str] | None = None,
    ) -> None:
        self.kind, self.labels, self.names, self.types = kind, labels, names or [], types
        self.ids = {label: index for index, label in enumerate(labels)}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, name in enumerate(self.names):
            found[name.casefold()].append(index)
        return dict(found)

    def matches(self, label: str) -> list[int]:
        # Unicode spells "é" in two ways.
        for spelling in (label, normalize("NFC", str(label)), normalize("NFD", str(label))):
            if spelling in self.ids:
                return [self.ids[spelling]]
        in_any_case = self._by_name.get(str(label).strip().casefold(), [])
        return [index for index in in_any_case if self.names[index] == label] or in_any_case

    def find(self, labels: Sequence[str]) -> Tensor:
        """Returns each label's index, or -1 where it is unknown or ambiguous."""
        index = [self.ids.get(label, -1) for label in labels]
        for position, label in enumerate(labels):
            if index[position] < 0 and len(matches := self.matches(label)) == 1:
                index[position] = matches[0]
        return torch.tensor(index, dtype=torch.long, device="cpu")

    def index(self, labels: Sequence[str]) -> Tensor:
        """Returns each label's index, or raises for the first that has none."""
        labels = [labels] if isinstance(labels, str) else list(labels)
        index = self.find(labels)
        for label, found in zip(labels, index.tolist()):
            if found < 0:
                raise ValueError(self.problem(label))
        return index

    def problem(self, label: str, suggest: bool = True) -> str:
        """Says why a label has no index. Suggesting others takes a pass over them all."""
        if matches := self.matches(label):
            listed = ", ".join(map(self._describe, matches[:LISTED_MATCHES]))
            more = ", ..." if matches[LISTED_MATCHES:] else ""
            return f"The name {label!r} has {len(matches):,} matches. Give an id: {listed}{more}."
        close = self._near(str(label)[:_LONGEST_COMPARED]) if suggest else []
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        return f"Unknown {self.kind} {label!r}.{hint}"

    def _describe(self, index: int) -> str:
        entity_type = self.types[index] if self.types else ""
        return repr(self.labels[index]) + (f" ({entity_type})" if entity_type else "")

    def _near(self, text: str) -> list[str]:
        from rapidfuzz import fuzz, process

        known = [*self.names, *self.labels]
        text, folded = text.casefold(), [label.casefold() for label in known]
        similar = process.extract(text, folded, scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY)
        containing = sorted((one for one, fold in zip(known, folded) if text in fold), key=len)
        close = [known[position] for _, _, position in similar] + containing
        return list(dict.fromkeys(close))[:SUGGESTIONS]
