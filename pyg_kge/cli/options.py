"""The options that several commands share, each declared once."""

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyg_kge

MODELS = "cope, coee, riq-kgc, transe, distmult, complex, rotate, paths, pathnet or blend"
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Model = Annotated[
    str | None,
    Option(help=f"{MODELS}. The first is the default."),
]
Preset = Annotated[str | None, Option(help="default, best or paper.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ...")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting or model argument.")
]
OtherGraph = Annotated[
    str | None,
    Option(metavar="DATA", help="Another graph with the same relations, for pathnet or paths."),
]
Candidates = Annotated[
    str | None,
    Option(
        help="all; seen, in that slot of the relation; of the types seen there; "
        "or a file with one entity a line."
    ),
]

_WORDS = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
    "null": None,
}


@dataclass
class Reading:
    """How to read a file of triples."""

    columns: Annotated[
        str | None, Option(help="Names or numbers of the head, relation and tail columns: a,b,c.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None
    separator: Annotated[str | None, Option(help="The character between cells.")] = None
    encoding: Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")] = None
    keep: Annotated[str | None, Option(help="COLUMN=VALUE reads those rows alone; or all.")] = None

    def keywords(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "header": self.header,
            "separator": "\t" if self.separator == "\\t" else self.separator,
            "encoding": self.encoding,
            "keep": self.keep,
        }


@dataclass
class Source(Reading):
    """Where a graph comes from, and how it is split."""

    data: Annotated[
        str | None,
        Argument(help="A benchmark's name, a file or a folder; by default the built-in example."),
    ] = None
    entity_table: Annotated[
        Path | None, Option(help="A file with each entity's id, and its name or type or both.")
    ] = None
    holdout: Annotated[
        str | None, Option(help="The validation and test fractions of a single file: 0.1,0.1.")
    ] = None
    holdout_relation: Annotated[
        list[str] | None, Option(help="Hold out this relation's triples alone. May be repeated.")
    ] = None
    split_seed: Annotated[int, Option(help="Chooses the split of a single file.")] = 0

    def graph(self) -> "pyg_kge.KnowledgeGraph":
        names = pyg_kge.datasets.NAMES
        if self.data is None or (self.data.lower() in names and not Path(self.data).is_file()):
            return self._named_graph()
        if not Path(self.data).expanduser().exists():
            raise FileNotFoundError(
                f"{self.data} is no file, folder or benchmark ({', '.join(names)})."
            )
        holdout = (
            [float(fraction) for fraction in self.holdout.split(",")] if self.holdout else None
        )
        return pyg_kge.KnowledgeGraph.read(
            self.data,
            **self.keywords(),
            entity_table=self.entity_table,
            holdout=holdout,
            holdout_relations=self.holdout_relation,
            seed=self.split_seed,
        )

    def _named_graph(self) -> "pyg_kge.KnowledgeGraph":
        name = self.data
        if name and Path(name).is_dir() and any(Path(name).glob("train.*")):
            raise ValueError(
                f"{name} is both a benchmark and a folder here. For the folder, write ./{name}"
            )
        if self != Source(data=name, entity_table=self.entity_table):
            raise ValueError(
                "A named graph has its own splits and format, so reading options do not apply."
            )
        graph = pyg_kge.datasets.load(name or "example")
        return graph.with_entity_table(self.entity_table) if self.entity_table else graph


@dataclass
class Output:
    """Where a table of results goes."""

    out: Annotated[Path | None, Option(help="Write the rows to a .tsv, .csv or .parquet file.")] = (
        None
    )
    overwrite: Overwrite = False
    as_json: Json = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take one of the dataclasses above. Typer sees its fields in its place."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, type] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (Reading, Source, Output):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            fields = inspect.signature(group).parameters
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    by_keyword = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _parse_value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    settings = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}.")
        settings[name.replace("-", "_")] = _parse_value(text)
    return settings


def join_settings(options: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    if clashes := sorted(options.keys() & settings):
        raise ValueError(f"Unknown setting {clashes[0]!r}. It is one of the command's own options.")
    return options | settings


def read_candidates(value: str | None, encoding: str | None = None) -> str | list[str] | None:
    if value is None or value in ("all", "seen", "types"):
        return value
    from ..data.io.text import read_text

    lines = (line.strip() for line in read_text(Path(value), encoding).decode().split("\n"))
    return [line for line in lines if line]
