"""The commands that read a graph, or make a run."""

import glob
import json
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyg_kge

from . import printing
from .options import (
    MODELS,
    Assignments,
    Device,
    Json,
    Model,
    Overwrite,
    Preset,
    Reading,
    RunFolder,
    Source,
    join_settings,
    parse_settings,
)


def _default_folder(data: str | None, model: str | None, resume: bool) -> Path:
    """Returns the first free folder of a numbered series, or to resume, the last taken."""
    graph_name = Path(data or "example").resolve().name.split(".")[0]
    if resume and model is None:  # Any model's: the run that was last worked on.
        runs = Path("runs").glob(f"{glob.escape(graph_name)}-*/run.json")
        if latest := max(runs, key=lambda plan: plan.stat().st_mtime_ns, default=None):
            return latest.parent
    stem = f"{graph_name}-{(model or 'cope').lower()}"
    taken, folder = None, Path("runs", stem)
    for number in count(2):
        if not folder.exists():
            break
        taken, folder = folder, Path("runs", f"{stem}-{number}")
    return taken if taken and resume else folder


def _read_settings(path: Path | None) -> dict[str, Any]:
    settings = json.loads(path.read_bytes()) if path else {}
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold one JSON object of settings.")
    return settings


def _conclude(run: "pyg_kge.Run", out: Path, as_json: bool) -> None:
    from ..ranking.samples import sample_queries

    diverged = run.metrics is not None and run.metrics["status"] == "diverged"
    if as_json:
        printing.as_json(run.metrics)
    if diverged:
        raise FloatingPointError(f"{run.notes[0]} Saved in {out}")
    if as_json:
        printing.notes(run.notes, error=True)
    elif printing.is_first_process():
        printing.summary(run)
        if run.metrics:
            printing.say("", "Some predictions:")
            printing.table(run.predict_many(sample_queries(run.graph), k=1).drop(columns="query"))
        printing.say("", f"Saved in {out}")


def train(
    source: Source,
    model: Model = None,
    preset: Preset = None,
    out: Annotated[
        Path | None, Option(help="The run folder; by default a new one in runs/.")
    ] = None,
    epochs: int | None = None,
    seed: Annotated[int | None, Option(help="Seeds training; the split has --split-seed.")] = None,
    device: Device = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run at --out.")] = False,
    overwrite: Overwrite = False,
    start_from: Annotated[
        Path | None, Option("--from", help="Grow from this run, by label.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Pause after this long, for --resume.")] = None,
    sampler: Annotated[str | None, Option(help="For RiQ-KGC: powers or neighbor_loader.")] = None,
    assignments: Assignments = None,
    settings: Annotated[Path | None, Option(help="A JSON file, such as tune's best.json.")] = None,
    test: Annotated[bool, Option(help="Whether to evaluate on the test split.")] = True,
    entity_vectors: Annotated[
        Path | None, Option(help="A file of vectors to start the entities from, by label.")
    ] = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write curves to the run's folder tensorboard.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a model, evaluate it and save the run."""
    named = {"model": model, "preset": preset, "epochs": epochs, "seed": seed, "sampler": sampler}
    given = _read_settings(settings) | parse_settings(assignments)
    given |= {name: value for name, value in named.items() if value is not None}
    out = out or _default_folder(source.data, given.get("model"), resume)

    callbacks = [pyg_kge.TensorBoard(out / "tensorboard")] if tensorboard else []
    graph = source.graph() if source.data or not resume else None
    if graph:
        printing.say(graph, error=as_json)
        printing.first_triple(graph.first_triple, error=as_json)
        printing.notes(graph.notes, error=as_json)
        if graph.name == "example":
            printing.say("The example graph is synthetic.", error=as_json)

    options = {
        "graph": graph,
        "out": out,
        "device": device,
        "start_from": start_from,
        "resume": resume,
        "overwrite": overwrite,
        "minutes": minutes,
        "test": test,
        "progress": True,
        "callbacks": callbacks,
        "entity_vectors": entity_vectors,
    }
    try:
        run = pyg_kge.fit(**join_settings(options, given))
    except KeyboardInterrupt:
        printing.say(f"Interrupted. To continue, repeat it with: --out {out} --resume", error=True)
        raise SystemExit(130) from None
    if graph:
        later_notes = run.graph.notes[len(graph.notes) :]
        printing.notes(later_notes, error=as_json)
    _conclude(run, out, as_json)


def inspect(source: Source, as_json: Json = False) -> None:
    """Summarise a graph, and whatever would make its metrics misleading."""
    found = pyg_kge.inspect(source.graph())
    if as_json:
        printing.as_json(found)
    else:
        printing.inspection(found)


def extend(
    run: RunFolder,
    facts: Annotated[Path, Argument(help="A file of the new triples alone.")],
    *,
    out: Annotated[Path, Option(help="The extended run's folder.")],
    entity_table: Annotated[
        Path | None, Option(help="A file with the new entities' names or types.")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading,
    device: Device = None,
) -> None:
    """Add facts and entities to a run, in seconds. The old embeddings stay as they are."""
    extended = pyg_kge.load(run, device=device or "cpu").extend(
        facts, out=out, overwrite=overwrite, entity_table=entity_table, **reading.keywords()
    )
    printing.notes(extended.graph.notes)
    printing.say("Its metrics are the earlier run's.", f"Saved in {out}")


def compare(
    source: Source,
    *,
    model: Annotated[list[str], Option(help=f"{MODELS}. Repeat it for each.")],
    out: Annotated[Path, Option(help="The comparison's folder. Name it again to continue.")],
    seeds: Annotated[int, Option(help="How many, from 0.")] = 3,
    preset: Preset = None,
    assignments: Assignments = None,
    minutes: Annotated[float | None, Option(help="Pause after this long.")] = None,
    test: Annotated[bool, Option(help="Compare on the test split, or on validation.")] = True,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train models over several seeds on one split. Writes Markdown, LaTeX and CSV tables."""
    from ..runs import tables

    options = {"models": model, "graph": source.graph(), "seeds": seeds, "out": out}
    options |= {"preset": preset, "minutes": minutes, "test": test, "device": device}
    found = pyg_kge.compare(
        **join_settings(options | {"progress": True}, parse_settings(assignments))
    )
    if as_json:
        printing.as_json(json.loads(found.to_json(orient="records")))
    else:
        printing.say(*printing.aligned(tables.worded_rows(found)), tables.caption(found))
    printing.say(f"Wrote {out / 'comparison'}.md, .tex and .csv", error=as_json)


def finalize(
    run: RunFolder,
    out: Annotated[Path, Option(help="The final run's folder.")],
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train again on every triple, with the settings that validation chose."""
    final = pyg_kge.finalize(run, out=out, device=device, overwrite=overwrite, progress=True)
    _conclude(final, out, as_json)


def blend(
    runs: Annotated[list[Path], Argument(help="Finished runs on one graph and split.")],
    out: Annotated[Path, Option(help="The blend's folder.")],
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Combine runs, with per-relation weights fitted on validation."""
    _conclude(pyg_kge.blend(runs, out=out, device=device, overwrite=overwrite), out, as_json)


def tune(
    source: Source,
    out: Annotated[Path, Option(help="The search's folder. Name it again to continue.")] = Path(
        "runs/search"
    ),
    model: Model = None,
    preset: Preset = None,
    minutes: Annotated[float, Option(help="The time budget.")] = 10,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Search for settings on validation, and print them as JSON."""
    options = {
        "model": model or "cope",
        "graph": source.graph(),
        "out": out,
        "minutes": minutes,
        "preset": preset or "default",
        "device": device,
    }
    printing.as_json(pyg_kge.tune(**join_settings(options, parse_settings(assignments))))
    printing.say(f"To use these, add to pyg-kge train: --settings {out / 'best.json'}", error=True)
