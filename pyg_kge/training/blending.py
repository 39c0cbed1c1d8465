"""Fits a blend's weights on validation."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import KnowledgeGraph
from ..data.triples import fixed_sample, select, with_inverses
from ..nn import Blend, QueryModel
from ..ranking.blocks import device_of
from ..ranking.known import KnownAnswers
from ..ranking.top import top_answers
from . import folder as folders
from .distributed import World
from .run import Run, choose_device, load
from .session import Session
from .settings import Plan, Settings

# Each answer is set against every part's best wrong answers, which are what decides its reciprocal rank.
RIVALS = 48
MOST_TRIPLES = 20_000
# How strongly a relation's weights are pulled towards the common ones, in queries' worth.
SHRINKAGE = 0.3
# The sum of the weights on standardised scores: the higher, the closer the smoothed MRR is to the true one.
SHARPNESS = 20.0


def _margins(model: Blend, graph: KnowledgeGraph) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each part's rival-minus-answer scores ``[Q, K, P]``, which rivals count, and the relations."""
    valid, device = graph.triples("valid"), device_of(model)
    queries = with_inverses(*fixed_sample(valid, MOST_TRIPLES), graph.num_relations)
    source, rel, answer = select(queries, queries[1].argsort(stable=True))
    # Test facts are not filtered out here: not even that much of them may shape the weights.
    known, margins = KnownAnswers(graph, source, ("train", "valid")), []
    with model.frozen():
        found = [top_answers(p, source, rel, RIVALS, known, None) for p in model.parts if isinstance(p, QueryModel)]
        scores, rivals = (torch.cat(pieces, 1) for pieces in zip(*found))
        rivals = torch.where(scores > -torch.inf, rivals, answer[:, None]).sort(1).values
        counts = (rivals != answer[:, None]) & (rivals.diff(dim=1, prepend=rivals[:, :1] - 1) != 0)
        for s, r, candidates in zip(
            *(x.to(device).split(64) for x in (source, rel, torch.cat([answer[:, None], rivals], 1)))
        ):
            scores = torch.stack(list(model.part_scores(model.encode(s, r), candidates)), 2).float().cpu()
            margins.append(scores[:, 1:] - scores[:, :1])
    return torch.cat(margins), counts, rel


def fit_weights(margins: Tensor, counts: Tensor, rel: Tensor, num_relations: int) -> Tensor:
    """Returns the weights ``[2R, P]`` that maximise a smoothed MRR."""
    spread = margins[counts].square().mean(0).sqrt().nan_to_num(1).clamp(min=1e-6)
    margins = (margins / spread).transpose(1, 2).contiguous()
    common = margins.new_ones(margins.size(1), requires_grad=True)
    own = margins.new_zeros(2 * num_relations, margins.size(1), requires_grad=True)
    optimizer = torch.optim.LBFGS([common, own], max_iter=100, line_search_fn="strong_wolfe")

    def weights() -> Tensor:
        # Their total is fixed: left free, it would grow until the smoothing was gone.
        return SHARPNESS * (common + own).softmax(1)

    def loss() -> Tensor:
        optimizer.zero_grad()
        ahead = (weights().index_select(0, rel)[:, None] @ margins)[:, 0].sigmoid()
        value = SHRINKAGE * own.square().sum() - (1 / (1 + (ahead * counts).sum(1))).sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weights().detach() / spread


def blend_in(session: Session, runs: Sequence[Run]) -> Run:
    graph = runs[0].graph
    model = Blend(graph.num_nodes, graph.num_relations, [run.model for run in runs]).to(session.device)
    model.weight.data.copy_(fit_weights(*_margins(model, graph), graph.num_relations))
    session.world.copy_from_first(model)
    first = runs[0].plan
    plan = Plan("blend", {}, Settings(seed=first.settings.seed), first.preset, parts=[run.plan for run in runs])
    history = [{**line, "part": run.plan.model} for run in runs for line in run.history]
    parts = [run.metrics or {} for run in runs]
    about = {"status": "finished", "seconds": sum(part.get("seconds", 0) for part in parts), "parts": parts}
    return session.save(Run(model.eval(), graph, plan, session.folder, history, None), **about)


def blend(
    runs: Sequence[str | os.PathLike | Run],
    *,
    out: str | os.PathLike | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    test: bool = True,
) -> Run:
    """Combines finished runs on one graph into one run, with per-relation weights fitted on validation."""
    if isinstance(runs, str) or len(runs) < 2:
        raise ValueError("A blend takes at least two runs.")
    folder = None if out is None else folders.as_folder(out)
    if folder:
        folders.check_available(folder, overwrite)
    opened = [run if isinstance(run, Run) else load(run) for run in runs]
    for run in opened:
        if run.graph != opened[0].graph:
            raise ValueError("These runs are on different graphs or splits, so one may have trained on another's test.")
        if run.metrics is None or not run.graph.valid.num_edges:
            raise ValueError("A blend needs finished runs with validation triples.")
        if folder and (run.plan.model.startswith("custom:") or (run.path and run.path.resolve() == folder.resolve())):
            raise ValueError("A saved blend needs its own --out, and parts of the built-in classes.")
    return blend_in(Session(folder, choose_device(device), World(), overwrite, test=test), opened)
