"""The ``pyg-kge`` command: arguments and printing only. Imports wait until a command needs them."""

import ast
import json
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import pyg_kge as kge

from . import printing

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    help="Knowledge-graph link prediction for PyTorch Geometric.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str | None, Argument(help="A benchmark's name, a file or a folder; by default the built-in example.")]
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Model = Annotated[
    str | None, Option(help="cope (default), coee, riq-kgc, transe, distmult, complex, rotate, paths or blend.")
]
Preset = Annotated[str | None, Option(help="default, best or paper.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ...")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting or model argument.")]
Columns = Annotated[str | None, Option(help="Names or numbers of the head, relation and tail columns: a,b,c.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")]
Separator = Annotated[str | None, Option(help="The character between cells.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")]
Holdout = Annotated[str | None, Option(help="The validation and test shares of a single file: 0.1,0.1.")]
SplitSeed = Annotated[int, Option(help="Chooses the split of a single file.")]
Candidates = Annotated[
    str | None, Option(help="'seen' (in that slot of the relation), or a file with one entity a line.")
]
TableOut = Annotated[Path | None, Option(help="Write the rows to a .tsv, .csv or .parquet file.")]


def _reading(columns: str | None, header: bool | None, separator: str | None, encoding: str | None) -> dict[str, Any]:
    names = [name.strip() for name in columns.split(",")] if columns else None
    return {
        "columns": names,
        "header": header,
        "separator": {"\\t": "\t"}.get(separator or "", separator),
        "encoding": encoding,
    }


def _graph(data: str | None, reading: dict[str, Any], holdout: str | None, seed: int) -> "kge.KnowledgeGraph":
    if data is None or (data.lower() in kge.datasets.NAMES and not Path(data).is_file()):
        if data and Path(data).is_dir() and any(Path(data).glob("train.*")):
            raise ValueError(f"{data} is both a benchmark and a folder here. For the folder, write ./{data}")
        if holdout or seed or any(value is not None for value in reading.values()):
            raise ValueError("A named graph has its own splits and format, so the reading options do not apply.")
        return kge.datasets.load(data or "example")
    if not Path(data).expanduser().exists():
        raise FileNotFoundError(f"{data} is no file, folder or benchmark ({', '.join(kge.datasets.NAMES)}).")
    shares = [float(share) for share in holdout.split(",")] if holdout else None
    return kge.KnowledgeGraph.read(data, **reading, holdout=shares, seed=seed)


def _settings(pairs: list[str] | None, **named: Any) -> dict[str, Any]:
    settings = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {pair!r}.")
        try:
            value = ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(text, text))
        except (SyntaxError, ValueError):
            value = text
        settings[name.replace("-", "_")] = value
    return settings | {name: value for name, value in named.items() if value is not None}


def _together(options: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() & settings:
        raise ValueError(f"Unknown setting {name!r}. It is one of the command's own options.")
    return options | settings


def _default_folder(stem: str, resume: bool) -> Path:
    """Returns the first free folder of a numbered series, or to resume, the last taken."""
    latest = None
    for number in count(1):
        folder = Path("runs", stem + f"-{number}" * (number > 1))
        if not folder.exists():
            break
        latest = folder
    return latest if latest and resume else folder


def _candidates(value: str | None, encoding: str | None = None) -> str | list[str] | None:
    if value is None or value == "seen":
        return value
    from .data.cells import read_lines

    lines = (line.strip() for _, block in read_lines(Path(value), encoding) for line in block.to_pylist())
    return [line for line in lines if line]


def _show(frame: "pd.DataFrame", as_json: bool, out: Path | None = None, overwrite: bool = False) -> None:
    if out:
        from .training.export import write_table

        write_table(frame, out, overwrite)
        printing.say(f"Wrote {len(frame):,} rows to {out}.", error=True)
    if as_json:
        printing.as_json(frame.to_dict("records"))
    elif not out:
        printing.table(frame)


def _open(run: Path, device: str | None = None) -> "kge.Run":
    opened = kge.load(run, device=device or "cpu")
    if opened.metrics is None:
        printing.say(*opened.notes, error=True)
    return opened


def _conclude(run: "kge.Run", out: Path, as_json: bool) -> None:
    if as_json:
        printing.as_json(run.metrics)
        printing.say(*run.notes, error=True)
    elif printing.is_first_process():
        printing.summary(run)
        if run.metrics:
            printing.say("", "Some predictions:")
            printing.table(run.predict_many(run.sample_queries(), k=1).drop(columns="query"))
        printing.say("", f"Saved in {out}")


@app.command()
def train(
    data: Data = None,
    model: Model = None,
    preset: Preset = None,
    out: Annotated[Path | None, Option(help="The run folder; by default a new one under runs/.")] = None,
    epochs: int | None = None,
    seed: Annotated[int | None, Option(help="Seeds training; the split has --split-seed.")] = None,
    device: Device = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run at --out.")] = False,
    overwrite: Overwrite = False,
    start_from: Annotated[Path | None, Option("--from", help="Grow from this run, matching by label.")] = None,
    minutes: Annotated[float | None, Option(help="Pause after this long, for --resume to continue.")] = None,
    sampler: Annotated[str | None, Option(help="RiQ-KGC's neighbourhoods: powers or neighbor_loader.")] = None,
    pairs: Set = None,
    settings: Annotated[Path | None, Option(help="A JSON file of settings, such as tune's best.json.")] = None,
    test: Annotated[bool, Option(help="Whether to evaluate on the test split.")] = True,
    columns: Columns = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    holdout: Holdout = None,
    split_seed: SplitSeed = 0,
    as_json: Json = False,
) -> None:
    """Train a model, evaluate it and save the run."""
    saved = json.loads(settings.read_bytes()) if settings else {}
    if not isinstance(saved, dict):
        raise ValueError(f"{settings} must hold one JSON object of settings.")
    given = saved | _settings(pairs, model=model, preset=preset, epochs=epochs, seed=seed, sampler=sampler)
    if out is None:
        stem = Path(data or "example").resolve().name.split(".")[0]
        out = _default_folder(f"{stem}-{given.get('model', 'cope')}", resume)
    graph = None
    if data or not resume:
        graph = _graph(data, _reading(columns, header, separator, encoding), holdout, split_seed)
        printing.say(
            graph, *graph.notes, *["The example graph is synthetic."] * (graph.name == "example"), error=as_json
        )
    choices: dict[str, Any] = {"graph": graph, "out": out, "device": device, "start_from": start_from, "progress": True}
    choices |= {"resume": resume, "overwrite": overwrite, "minutes": minutes, "test": test}
    try:
        run = kge.fit(**_together(choices, given))
    except KeyboardInterrupt:
        printing.say(f"Interrupted. To continue, repeat the command with: --out {out} --resume", error=True)
        raise SystemExit(130) from None
    printing.say(*run.graph.notes[len(graph.notes) :] if graph else (), error=as_json)
    _conclude(run, out, as_json)


@app.command()
def evaluate(
    run: RunFolder,
    split: Annotated[str, Option(help="test, valid or train.")] = "test",
    raw: Annotated[bool, Option("--raw", help="Let other known answers compete.")] = False,
    candidates: Candidates = None,
    by: Annotated[str | None, Option(help="Also show each side, category or relation.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rank a split's triples: filtered, both sides, ties averaged."""
    if by not in (None, "side", "category", "relation"):
        raise ValueError("--by takes side, category or relation.")
    opened = _open(run, device)
    if opened.plan.held_out_metrics:
        raise ValueError(
            f"{run} trained on every triple. Evaluate the held-out run, whose figures its metrics.json has."
        )
    found = kge.evaluate(
        opened.model, opened.graph, split, filtered=not raw, candidates=_candidates(candidates)
    ).to_dict()
    if as_json:
        printing.as_json(found)
        return
    printing.say(f"{'Raw' if raw else 'Filtered'} ranks, both sides, candidates: {found['protocol']['candidates']}")
    printing.metrics({split: found})
    printing.metrics(found[f"by_{by}"] if by else {}, by or "")
    printing.say(*found["notes"])


@app.command()
def predict(
    run: RunFolder,
    head: Annotated[str | None, Option(help="Predict tails for this entity.")] = None,
    relation: Annotated[str | None, Option(help="Alone, it asks for the relation's likeliest new facts.")] = None,
    tail: Annotated[str | None, Option(help="Predict heads for this entity. With --head, score the triple.")] = None,
    queries: Annotated[Path | None, Option(help="A file of triples whose head or tail is empty or '?'.")] = None,
    triples: Annotated[Path | None, Option(help="A file of triples to score.")] = None,
    nearest: Annotated[str | None, Option(help="List the entities closest to this one.")] = None,
    k: Annotated[int, Option("-k", help="How many answers.")] = 10,
    include_known: Annotated[bool, Option("--include-known", help="List known facts too.")] = False,
    candidates: Candidates = None,
    explain: Annotated[bool, Option("--explain", help="Show the known facts behind each score.")] = False,
    columns: Columns = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    out: TableOut = None,
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Predict new facts by name."""
    if sum(value is not None for value in (relation, queries, triples, nearest)) != 1 or (
        (head or tail) and not relation
    ):
        raise ValueError("Give one of: --relation (with --head or --tail), --queries, --triples, --nearest.")
    opened, reading = _open(run, device), _reading(columns, header, separator, encoding)
    choices: dict[str, Any] = {"k": k, "include_known": include_known, "explain": explain}
    choices["candidates"] = _candidates(candidates, encoding)
    if nearest is not None:
        if explain or candidates:
            raise ValueError("--nearest takes neither --explain nor --candidates.")
        frame = opened.nearest(nearest, k)
    elif queries:
        frame = opened.predict_many(queries, **choices, **reading)
    elif triples or (head and tail):
        if candidates:
            raise ValueError("--candidates does not apply to scoring whole triples.")
        frame = opened.score(triples or [(head, relation, tail)], explain=explain, **reading)
    else:
        frame = opened.predict(head, relation, tail, **choices)
    _show(frame, as_json, out, overwrite)


@app.command()
def classify(
    run: RunFolder,
    triples: Annotated[Path | None, Argument(help="Triples to judge. Without them, measure on the test split.")] = None,
    false_valid: Annotated[Path | None, Option(help="Your false triples, to fit against validation.")] = None,
    false_test: Annotated[Path | None, Option(help="Other false triples, to measure against test.")] = None,
    columns: Columns = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    out: TableOut = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Judge triples true or false, with probabilities."""
    if (triples and false_test) or (out and not triples):
        raise ValueError("Give triples to judge, with --out to save them; or none, to measure with --false-test.")
    reading = _reading(columns, header, separator, encoding)
    classifier = kge.Classifier(_open(run), false_valid, **reading)
    if classifier.negatives == "sampled":
        printing.say(
            "These probabilities tell facts from randomly corrupted ones; they are not chances of truth.", error=True
        )
    if triples:
        _show(classifier.classify(triples, **reading), as_json, out, overwrite)
    elif as_json:
        printing.as_json(classifier.evaluate(false_test, **reading))
    else:
        printing.say(*printing.aligned([classifier.evaluate(false_test, **reading)]))


@app.command()
def inspect(
    data: Data = None,
    columns: Columns = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    holdout: Holdout = None,
    split_seed: SplitSeed = 0,
    as_json: Json = False,
) -> None:
    """Summarise a graph, and whatever would make its metrics misleading."""
    found = kge.inspect(_graph(data, _reading(columns, header, separator, encoding), holdout, split_seed))
    if as_json:
        printing.as_json(found)
    else:
        printing.inspection(found)


@app.command()
def finalize(
    run: RunFolder,
    out: Annotated[Path, Option(help="The final run's folder.")],
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train again on every triple, with the settings that validation chose."""
    _conclude(kge.finalize(run, out=out, device=device, overwrite=overwrite, progress=True), out, as_json)


@app.command()
def blend(
    runs: Annotated[list[Path], Argument(help="Finished runs on one graph and split.")],
    out: Annotated[Path, Option(help="The blend's folder.")],
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Combine runs, with per-relation weights fitted on validation."""
    _conclude(kge.blend(runs, out=out, device=device, overwrite=overwrite), out, as_json)


@app.command()
def tune(
    data: Data = None,
    out: Annotated[Path, Option(help="The search's folder. Name it again to continue.")] = Path("runs/search"),
    model: Model = None,
    preset: Preset = None,
    minutes: Annotated[float, Option(help="The time budget.")] = 10,
    pairs: Set = None,
    device: Device = None,
    columns: Columns = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    holdout: Holdout = None,
    split_seed: SplitSeed = 0,
) -> None:
    """Search for settings on validation, and print them as JSON."""
    graph = _graph(data, _reading(columns, header, separator, encoding), holdout, split_seed)
    choices = {"out": out, "minutes": minutes, "preset": preset or "default", "device": device}
    printing.as_json(kge.tune(model or "cope", graph, **_together(choices, _settings(pairs))))
    printing.say(f"To use these, add to `pyg-kge train`: --settings {out / 'best.json'}", error=True)


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, Option(help="A .npz, .parquet, .tsv or .csv file.")],
    relations: Annotated[bool, Option("--relations", help="The relations' embeddings, not the entities'.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write labelled embeddings."""
    _open(run).export(out, relations, overwrite)
    printing.say(f"Wrote {out}")


@app.command()
def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(help="By default report.html in the run folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a self-contained HTML page about a run."""
    page = out or run / "report.html"
    _open(run).report(page, overwrite or out is None)
    printing.say(f"Wrote {page}")


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="pyg-kge")
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError) as error:
        print(f"Error: {printing.plain(error)}", file=sys.stderr)
        raise SystemExit(1) from None
