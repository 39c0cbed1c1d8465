"""Predictions by name."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.layout import ROLES, ReadOptions
from ..data.reading import read_triples
from ..data.triples import Triples, contains, fixed_sample, select
from ..nn.adapters import as_query_model
from ..nn.base import QueryModel
from .blocks import device_of, refuse_nan
from .evaluation import CandidateSpec, candidate_index, check_compatible
from .known import KnownAnswers
from .top import top_answers, top_pairs

# A file or a DataFrame, read as a graph's triples are, or (head, relation, tail) rows.
Table: TypeAlias = str | os.PathLike | pd.DataFrame | Sequence[Sequence[str | None]]


def read_table(table: Table, blanks: bool = False, **options: Any) -> list[list[str]]:
    """Returns the head, relation and tail labels of a table."""
    if isinstance(table, str | os.PathLike):
        source = Path(table).expanduser()
    else:
        source = table if isinstance(table, pd.DataFrame) else pd.DataFrame(list(table), columns=list(ROLES))
    found = read_triples(source, ReadOptions(**options), blanks)
    if not len(found.table):
        raise ValueError(f"{found.where} has no rows.")
    return [column.to_pylist() for column in found.table.columns]


class Predictor:
    """A model with its graph's labels and known facts."""

    def __init__(self, model: KGEModel, graph: KnowledgeGraph) -> None:
        check_compatible(model, graph)
        self.model, self.graph = model, graph
        self._scorer, self._weights = as_query_model(model), list(model.parameters())
        self._memo: dict[str, Any] = {}
        self._state: list[tuple[int, int]] = []

    @cached_property
    def known(self) -> KnownAnswers:
        return KnownAnswers(self.graph)

    @contextmanager
    def frozen(self) -> Iterator[QueryModel]:
        """Gives the scorer, with what it computed for earlier predictions unless the weights have changed."""
        state = [(weight.data_ptr(), weight._version) for weight in self._weights]
        if state != self._state:
            self._state, self._memo = state, {}
        with self._scorer.frozen(self._memo):
            yield self._scorer

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        k: int = 10,
        include_known: bool = False,
        candidates: CandidateSpec = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Returns the k likeliest tails for a head, heads for a tail, or with neither, facts of the relation.

        Args:
            include_known: Also lists facts from train, valid and test, and adds the column ``known``.
            candidates: The possible answers, or ``"seen"``: those seen in that slot of the relation.
            explain: Adds the column ``evidence``: the known facts behind each score, with their weights.
        """
        if relation is None or (head is not None and tail is not None):
            raise ValueError("Give a relation, and at most one of head and tail. To score a whole triple, use score.")
        graph, rel = self.graph, self.graph.relation_index([relation])
        source = head if tail is None else tail
        if source is not None:
            rel += 0 if tail is None else graph.num_relations
            return self._answer(graph.entity_index([source]), rel, k, include_known, candidates, explain)
        if explain:
            raise ValueError("An explanation belongs to a query: give a head or a tail too.")
        _check_count(k)
        every = torch.arange(graph.num_nodes, device="cpu")
        tails = candidate_index(graph, candidates, int(rel))
        heads = candidate_index(graph, "seen", int(rel) + graph.num_relations) if isinstance(candidates, str) else None
        with self.frozen() as scorer:
            heads, tails = (every if index is None else index for index in (heads, tails))
            scores, h, t = top_pairs(scorer, int(rel), heads, tails, k, None if include_known else self.known)
        found = scores > -torch.inf
        return self._frame((h[found], rel.expand_as(h[found]), t[found]), scores[found], include_known)

    def predict_many(
        self,
        queries: Table,
        *,
        k: int = 10,
        include_known: bool = False,
        candidates: CandidateSpec = None,
        explain: bool = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """:meth:`predict` for rows whose head or tail is empty or ``?``. The column ``query`` counts them from 0."""
        sources, inverse = [], []
        heads, relations, tails = read_table(queries, blanks=True, **read_options)
        for row, (head, tail) in enumerate(zip(heads, tails), 1):
            # An entity may itself be called "?", so an empty cell has the first word.
            blank = "" if "" in (head, tail) else "?"
            if (head == blank) == (tail == blank):
                raise ValueError(f"Query {row} must leave exactly one of its head and tail empty, or as '?'.")
            sources.append(tail if head == blank else head)
            inverse.append(self.graph.num_relations * (head == blank))
        rel = self.graph.relation_index(relations) + torch.tensor(inverse, device="cpu")
        return self._answer(self.graph.entity_index(sources), rel, k, include_known, candidates, explain, True)

    def score(self, triples: Table, *, explain: bool = False, **read_options: Any) -> pd.DataFrame:
        """Scores given triples, as predicting their tails would, and says which are ``known``."""
        indexed = self.index(triples, **read_options)
        frame = self._frame(indexed, self.triple_scores(indexed), include_known=True)
        return frame.assign(evidence=self._explain(indexed)) if explain else frame

    def sample_queries(self, count: int = 5) -> list[tuple[str, str, None]]:
        """Returns tail queries on different relations, among those with the fewest known answers."""
        graph = self.graph
        triples = select(graph.triples("train"), slice(None, None, 1 + graph.train.num_edges // 2000))
        head, rel, _ = fixed_sample(triples)
        # Pair each head with the relations of another head that has its relation: it may well lack one.
        frame = pd.DataFrame({"head": head.numpy(), "rel": rel.numpy()}).drop_duplicates()
        related = frame.merge(frame, on="head").value_counts(["rel_x", "rel_y"]).rename("heads").reset_index()
        related = related[related["heads"] >= 0.6 * related["rel_x"].map(frame["rel"].value_counts())]
        pairs = frame.merge(related, left_on="rel", right_on="rel_x")[["head", "rel_y"]].to_numpy(copy=True)
        head, rel = torch.from_numpy(pairs).T.contiguous()
        start, stop = KnownAnswers(graph, head).ranges(head, rel)
        answers = (stop - start).numpy()
        chosen = pd.DataFrame(pairs[answers == answers.min()]).drop_duplicates(1)[:count]
        return [(graph.entities[h], graph.relations[r], None) for h, r in chosen.to_numpy()]

    def nearest(self, entity: str, k: int = 10) -> pd.DataFrame:
        """Returns the entities closest to one, by the model's own distance."""
        _check_count(k)
        index = int(self.graph.entity_index([entity]))
        with self.frozen() as scorer:
            distances = scorer.entity_distances(index).cpu()
        order = distances.argsort(stable=True)[: k + 1]
        order = order[order != index][:k]
        labels = [self.graph.entities[i] for i in order.tolist()]
        return pd.DataFrame({"entity": labels, "distance": distances[order].numpy()})

    def index(self, triples: Table, **read_options: Any) -> Triples:
        heads, relations, tails = read_table(triples, **read_options)
        return self.graph.entity_index(heads), self.graph.relation_index(relations), self.graph.entity_index(tails)

    def triple_scores(self, triples: Triples) -> Tensor:
        with self.frozen() as scorer:
            batches = zip(*(index.to(device_of(scorer)).split(4096) for index in triples))
            scores = torch.cat([scorer.score(scorer.encode(h, r), t[:, None])[:, 0] for h, r, t in batches]).cpu()
        refuse_nan(scores.isnan())
        return scores

    def _answer(
        self,
        source: Tensor,
        rel: Tensor,
        k: int,
        include_known: bool,
        candidates: CandidateSpec,
        explain: bool,
        numbered: bool = False,
    ) -> pd.DataFrame:
        _check_count(k)
        graph, known, parts = self.graph, None if include_known else self.known, []
        # Sorted by relation, a batch holds few of them.
        order = rel.argsort(stable=True)
        groups = order.split(rel.unique(return_counts=True)[1].tolist()) if isinstance(candidates, str) else [order]
        with self.frozen() as scorer:
            for rows in groups:
                index = candidate_index(graph, candidates, int(rel[rows[0]]))
                if index is None or len(index):
                    scores, answers = top_answers(scorer, source[rows], rel[rows], k, known, index)
                    row, column = (scores > -torch.inf).nonzero().unbind(1)
                    parts.append((rows[row], scores[row, column], answers[row, column]))
        row, scores, answers = (torch.cat(pieces) for pieces in zip(*parts or [(rel[:0],) * 3]))
        row, order = row.sort(stable=True)
        directed = source[row], rel[row], answers[order]
        frame = self._frame(_stated(directed, graph.num_relations), scores[order], include_known)
        if explain:
            frame["evidence"] = self._explain(directed)
        if numbered:
            frame.insert(0, "query", row.numpy())
        return frame

    def _frame(self, triples: Triples, scores: Tensor, include_known: bool) -> pd.DataFrame:
        extra = {"score": scores.numpy()}
        if include_known:
            extra["known"] = contains(self.known.keys, self.graph.keys(triples)).numpy()
        return self.graph.frame(triples, **extra)

    def _explain(self, directed: Triples) -> list[list[dict[str, Any]]]:
        with self.frozen() as scorer:
            return [self._evidence(scorer, *one) for one in zip(*(index.tolist() for index in directed))]

    def _evidence(self, scorer: QueryModel, source: int, rel: int, answer: int) -> list[dict[str, Any]]:
        entities, relations, count = self.graph.entities, self.graph.relations, self.graph.num_relations

        def facts(steps: list[tuple[int, int]]) -> list[list[str]]:
            origins = [source] + [end for _, end in steps]
            stated = ((a, r, b) if r < count else (b, r - count, a) for a, (r, b) in zip(origins, steps))
            return [[entities[h], relations[r], entities[t]] for h, r, t in stated]

        terms = sorted(scorer.explain(source, rel, answer), key=lambda term: -term.weight)
        return [{"weight": term.weight, "paths": [facts(steps) for steps in term.paths]} for term in terms]


def _stated(triples: Triples, num_relations: int) -> Triples:
    source, rel, answer = triples
    forward = rel < num_relations
    return torch.where(forward, source, answer), rel % num_relations, torch.where(forward, answer, source)


def _check_count(k: int) -> None:
    if k < 1:
        raise ValueError("k must be at least 1.")
