"""What a user can say about a source, and the column names that are known without being told."""

from collections.abc import Sequence
from dataclasses import dataclass

ROLES = ("head", "relation", "tail")
# Earlier names win, so that `subject, predicate, object, source` leaves `source` unused.
NAMES = (
    ("head", "subject", "source", "from", "src"),
    ("relation", "predicate", "relationship", "rel", "type"),
    ("tail", "object", "target", "to", "dst"),
)


def plain(name: str) -> str:
    return "_".join(name.lstrip("#?:").replace("_", " ").casefold().split())


def find_name(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    """Returns the column with the first of the ``wanted`` names: exactly, or else in any case."""
    for spelling in (str, plain):
        spelled = [spelling(name) for name in names]
        for name in map(spelling, wanted):
            if name in spelled:
                return spelled.index(name)
    return None


def known_columns(names: Sequence[str]) -> list[int | None]:
    return [find_name([plain(name) for name in names], wanted) for wanted in NAMES]


@dataclass(frozen=True)
class ReadOptions:
    """See :meth:`KnowledgeGraph.read`. ``None`` means: find out."""

    columns: Sequence[str | int] | str | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    keep: str | None = None

    def __post_init__(self) -> None:
        count = len(self.wanted)
        if self.columns is not None and (count not in (2, 3) or len(set(self.wanted)) < count):
            raise ValueError(
                "`columns` takes different names or numbers: head,relation,tail or head,tail."
            )
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError("`separator` takes one character, other than a quote or a line end.")
        if self.keep not in (None, "all") and "=" not in str(self.keep):
            raise ValueError("`keep` takes COLUMN=VALUE, or all.")

    @property
    def wanted(self) -> list[str]:
        columns = self.columns.split(",") if isinstance(self.columns, str) else self.columns
        return [str(column).strip() for column in columns or ()]

    @property
    def wants_names(self) -> bool:
        return not all(column.isdecimal() for column in self.wanted)

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether a row names all the columns that are looked for."""
        found = known_columns(row)
        if self.wants_names:
            found = [find_name(row, [name]) for name in self.wanted]
        return self.header is not False and None not in found
