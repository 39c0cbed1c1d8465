"""The commands that use a saved run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pyg_kge

from . import printing
from .options import (
    Candidates,
    Device,
    Json,
    OtherGraph,
    Output,
    Overwrite,
    Reading,
    RunFolder,
    Source,
    read_candidates,
)

if TYPE_CHECKING:
    import pandas as pd

_BREAKDOWNS = ("side", "category", "relation")


def _open(folder: Path, device: str | None = None) -> "pyg_kge.Run":
    run = pyg_kge.load(folder, device=device or "cpu")
    if run.metrics is None or run.metrics["status"] == "diverged":
        printing.notes(run.notes[:1], error=True)
    return run


def _other_graph(data: str, reading: Reading, whole: bool) -> "pyg_kge.KnowledgeGraph":
    """With ``whole``, a single file is not split, so that the model can read all its facts."""
    path = Path(data).expanduser()
    holdout = "0,0" if whole and path.is_file() else None
    return Source(**(vars(reading) if path.exists() else {}), data=data, holdout=holdout).graph()


def _show(frame: "pd.DataFrame", output: Output) -> None:
    if output.out:
        from ..runs.export import write_table

        write_table(frame, output.out, output.overwrite)
        printing.say(f"Wrote {len(frame):,} rows to {output.out}.", error=True)
    if output.as_json:
        printing.as_json(frame.to_dict("records"))
    elif not output.out:
        printing.table(frame)
    if "attributions" in frame:
        from ..ranking.explanation import ABOUT_ATTRIBUTIONS

        printing.say(ABOUT_ATTRIBUTIONS, error=output.as_json or output.out is not None)


def _break_down(metrics: "pyg_kge.Metrics", ways: list[str]) -> dict[str, dict[str, Any]]:
    """Returns a table's rows by their titles, such as "treats, head"."""
    parts = {"": metrics}
    for way in ways:
        parts = {
            f"{title}, {name}" if title else name: part
            for title, whole in parts.items()
            for name, part in getattr(whole, f"by_{way}").items()
        }
    return {title: part.summary() for title, part in parts.items()}


def evaluate(
    run: RunFolder,
    *,
    split: Annotated[str | None, Option(help="test (default), valid or train.")] = None,
    triples: Annotated[Path | None, Option(help="A file of true triples, not a split.")] = None,
    relation: Annotated[
        list[str] | None, Option(help="Rank this relation's triples alone. May be repeated.")
    ] = None,
    side: Annotated[str, Option(help="What is ranked: both, head, tail or relation.")] = "both",
    raw: Annotated[bool, Option("--raw", help="Let other known answers compete.")] = False,
    candidates: Candidates = None,
    by: Annotated[
        str | None, Option(help="Also show each side, category or relation; or relation,side.")
    ] = None,
    ranks: Annotated[
        Path | None, Option(help="Write each query's rank to a .tsv, .csv or .parquet file.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what is at --ranks.")] = False,
    on: OtherGraph = None,
    reading: Reading,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rank held-out triples. By default filtered, on both sides, among all entities.

    A higher MRR is better, and 1 is perfect.
    """
    from ..data.graph import SPLITS
    from ..ranking.metrics import describe_protocol
    from ..runs.export import write_table

    ways = [way.strip() for way in by.split(",")] if by else []
    if not set(ways) <= set(_BREAKDOWNS):
        raise ValueError("--by takes side, category or relation, or two of them with a comma.")
    if split not in (None, *SPLITS) or (split and triples):
        raise ValueError("--split takes train, valid or test, and cannot go with --triples.")
    opened = _open(run, device)
    if on:
        opened = opened.on(_other_graph(on, reading, whole=triples is not None))
    elif opened.plan.held_out_metrics and not triples:
        raise ValueError(
            f"{run} trained on every triple. Its metrics.json has the held-out run's figures. "
            "To measure it, give new --triples."
        )
    choices: dict[str, Any] = {"relations": relation or None, "side": side, "filtered": not raw}
    choices["candidates"] = read_candidates(candidates, reading.encoding)
    metrics = opened.evaluate(triples or split or "test", **choices, **reading.keywords())
    if ranks:
        write_table(metrics.to_frame(), ranks, overwrite)
        printing.say(f"Wrote {len(metrics.ranks):,} ranks to {ranks}.", error=True)

    found = metrics.to_dict()
    if ways:
        found["by_" + "_".join(ways)] = breakdown = _break_down(metrics, ways)
    if as_json:
        printing.as_json(found)
        return
    printing.say(describe_protocol(metrics.protocol))
    printing.metrics({metrics.protocol["split"]: found})
    if ways:
        printing.metrics(breakdown, ", ".join(ways))
    printing.notes(metrics.notes)


def predict(
    run: RunFolder,
    *,
    head: Annotated[str | None, Option(help="An id or a name, whose tails to predict.")] = None,
    relation: Annotated[str | None, Option(help="Alone, asks for its likeliest new facts.")] = None,
    tail: Annotated[
        str | None, Option(help="Likewise for heads. With --head alone, ranks the relations.")
    ] = None,
    queries: Annotated[
        Path | None, Option(help="Triples, each with one cell empty or '?'.")
    ] = None,
    triples: Annotated[Path | None, Option(help="A file of triples to score.")] = None,
    nearest: Annotated[str | None, Option(help="List the entities closest to this one.")] = None,
    k: Annotated[int, Option("-k", help="How many answers.")] = 10,
    include_known: Annotated[bool, Option("--include-known", help="List known facts too.")] = False,
    candidates: Candidates = None,
    explain: Annotated[bool, Option("--explain", help="Show the facts behind each score.")] = False,
    on: OtherGraph = None,
    reading: Reading,
    output: Output,
    device: Device = None,
) -> None:
    """Predict new facts by name. A higher score is better, and may well be negative.

    Scores order the answers to one query. With --head, --relation and --tail, it scores the triple.
    """
    questions = [x for x in (relation or head or tail, queries, triples, nearest) if x is not None]
    if len(questions) != 1 or (bool(head) != bool(tail) and not relation):
        raise ValueError(
            "Give one of: two of --head, --relation and --tail; --relation; --queries; --triples; "
            "--nearest."
        )
    scores_triples = triples or (head and relation and tail)
    if nearest is not None and (explain or candidates):
        raise ValueError("--nearest takes neither --explain nor --candidates.")
    if scores_triples and candidates:
        raise ValueError("--candidates does not apply to scoring whole triples.")

    opened = _open(run, device)
    if on:
        opened = opened.on(_other_graph(on, reading, whole=True))
    choices: dict[str, Any] = {"k": k, "include_known": include_known, "explain": explain}
    choices["candidates"] = read_candidates(candidates, reading.encoding)
    if nearest is not None:
        frame = opened.nearest(nearest, k)
    elif queries:
        frame = opened.predict_many(queries, **choices, **reading.keywords())
    elif scores_triples:
        frame = opened.score(
            triples or [(head, relation, tail)], explain=explain, **reading.keywords()
        )
    else:
        frame = opened.predict(head, relation, tail, **choices)
    _show(frame, output)


def classify(
    run: RunFolder,
    triples: Annotated[
        Path | None, Argument(help="Triples to judge. Without them, measure on the test split.")
    ] = None,
    *,
    false_valid: Annotated[Path | None, Option(help="Your false triples, to fit against.")] = None,
    false_test: Annotated[
        Path | None, Option(help="Other false triples, to measure against.")
    ] = None,
    reading: Reading,
    output: Output,
) -> None:
    """Judge triples true or false, with probabilities."""
    if (triples and false_test) or (output.out and not triples):
        raise ValueError(
            "Give triples to judge, with --out to save them; or none, to measure with --false-test."
        )
    classifier = pyg_kge.Classifier(_open(run), false_valid, **reading.keywords())
    if classifier.negatives == "sampled":
        meaning = "Each probability is that of a fact, against a corrupted or reversed one."
        printing.say(meaning, error=True)
    if triples:
        _show(classifier.classify(triples, **reading.keywords()), output)
        return
    measured = classifier.evaluate(false_test, **reading.keywords())
    if output.as_json:
        printing.as_json(measured)
    else:
        printing.say(*printing.aligned([measured]))


def export(
    run: RunFolder,
    out: Annotated[Path, Option(help="A .npz, .parquet, .tsv or .csv file.")],
    relations: Annotated[
        bool, Option("--relations", help="The relations, not the entities.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write labelled embeddings."""
    _open(run).export(out, relations, overwrite)
    printing.say(f"Wrote {out}")


def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(help="By default report.html in the run folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a self-contained HTML page about a run."""
    page = out or run / "report.html"
    _open(run).report(page, overwrite or out is None)
    printing.say(f"Wrote {page}")
