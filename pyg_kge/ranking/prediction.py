"""Predictions by label."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.graph import SPLITS
from ..data.labels import Labels
from ..data.provenance import check_compatible
from ..data.triples import Triples, as_stated, concatenate, contains, select
from ..kernels.devices import device_of
from ..kernels.ranks import refuse_nan, top_of_list
from ..nn import Scorer
from ..nn.adapters import as_scorer
from ..nn.inference import inference
from . import explanation
from .candidates import CandidateSpec, candidate_index, group_by_candidates, means_all
from .evaluation import evaluate_triples
from .known import KnownAnswers
from .metrics import Metrics
from .plausibility import Plausibility
from .relations import fitting_relations, known_relations, relation_scores
from .tables import BLANK, Table, read_rows
from .top import top_answers


class _Answers(NamedTuple):
    query: Tensor  # The number of each one's.
    directed: Triples  # With the inverse relation where the head was asked for.
    scores: Tensor


def _check_count(k: int) -> None:
    if k < 1:
        raise ValueError("`k` must be at least 1.")


def _trained_index(labels: Labels, label: str, untrained: np.ndarray) -> Tensor:
    index = labels.index([label])
    if untrained[int(index)]:
        raise ValueError(
            f"The {labels.kind} {label!r} has no training fact, so nothing is known of it."
        )
    return index


class Predictor:
    """A model with its graph's labels and known facts. Any number of threads may use one.

    An entity or a relation with no training fact is never offered as an answer. Asking about one
    is an error, or in a table of many rows, adds the column ``untrained``.

    Args:
        model: Any ``KGEModel``.
        graph: The graph that it was trained on.
        logit_scale: What its scores were multiplied by in training.

    Example:
        >>> graph = datasets.load("example")
        >>> predictor = Predictor(CoPE.from_graph(graph, hidden_channels=16), graph)
        >>> list(predictor.predict(head="Lisbon", relation="located_in"))
        ['head', 'relation', 'tail', 'score']
    """

    def __init__(self, model: KGEModel, graph: KnowledgeGraph, logit_scale: float = 1.0) -> None:
        check_compatible(model, graph)
        self.model, self.graph, self.logit_scale = model, graph, logit_scale

    @cached_property
    def known(self) -> KnownAnswers:
        """The facts of all three splits."""
        return KnownAnswers(self.graph)

    @cached_property
    def _untrained_entities(self) -> np.ndarray:
        return self.graph.degrees.numpy() == 0

    @cached_property
    def _untrained_relations(self) -> np.ndarray:
        return self.graph.train.edge_type.bincount(minlength=self.graph.num_relations).numpy() == 0

    @cached_property
    def _never_answers(self) -> Tensor:
        return torch.from_numpy(self._untrained_entities.nonzero()[0])

    @contextmanager
    def scoring(self) -> Iterator[Scorer]:
        """Gives the model with the scoring interface, in evaluation mode."""
        scorer = as_scorer(self.model)
        with inference(scorer):
            yield scorer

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
        """Predicts the one of head, relation and tail that is left out, or a relation's facts.

        Args:
            head, relation, tail: Give two, or the relation alone. An entity is an id or a name.
            k: How many answers.
            include_known: Also lists facts from train, valid and test, with the column ``known``.
            candidates: The possible answers: a list; ``"seen"`` in that slot in training; of the
                ``"types"`` seen there, which is the default if the graph has types; or ``"all"``.
            explain: Adds the columns that sum to the score, ``from_paths`` and so on, and
                the known facts behind them: the path model's ``evidence``, whose terms are exact,
                and the path network's ``attributions``, which are not terms.

        Returns:
            The columns ``head``, ``relation``, ``tail`` and ``score``, the highest and likeliest
            first. If the graph has names, also ``head_name`` and ``tail_name``.

        Example:
            >>> len(run.predict(tail="Python", relation="knows", k=3))
            3
        """
        if (relation is None) != (head is not None and tail is not None):
            raise ValueError(
                "Give a relation and at most one of head and tail, or those two alone. "
                "For a whole triple, use score."
            )
        _check_count(k)
        blank = torch.tensor([BLANK], device="cpu")
        source, target = (
            blank if end is None else self._trained_entity(end) for end in (head, tail)
        )
        rel = blank if relation is None else self._trained_relation(relation)
        if head is not None or tail is not None:
            return self._answer((source, rel, target), k, include_known, candidates, explain)[1]
        if explain:
            raise ValueError("An explanation belongs to a query: give a head or a tail too.")
        return self._best_pairs(int(rel), k, include_known, self._or_default(candidates))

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
        """Answers many queries at once.

        A row with an unknown label is skipped, with a warning, and listed in ``attrs["skipped"]``.

        Args:
            queries: A file, a DataFrame or a list of triples, each with one cell empty or ``?``.
            k, include_known, candidates, explain: As for :meth:`predict`.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            The columns of :meth:`predict`, after ``query``, which counts the queries from 0.

        Example:
            >>> queries = [("Lisbon", "located_in", None), (None, "knows", "Python")]
            >>> run.predict_many(queries, k=2)["query"].tolist()
            [0, 0, 1, 1]
        """
        _check_count(k)
        rows = read_rows(self.graph, queries, read_options, queries=True)
        number, frame = self._answer(rows.triples, k, include_known, candidates, explain)
        frame.insert(0, "query", rows.numbers[number].numpy())
        return rows.report_in(frame)

    def score(self, triples: Table, *, explain: bool = False, **read_options: Any) -> pd.DataFrame:
        """Scores given triples, as predicting their tails would.

        Args:
            triples: A file, a DataFrame or a list of triples.
            explain: As for :meth:`predict`.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            The triples, with the columns ``score`` and ``known``. The index counts the given rows
            from 0, and lacks those skipped, as in :meth:`predict_many`.

        Example:
            >>> run.score([("Lisbon", "located_in", "Portugal")])["known"].tolist()
            [True]
        """
        rows = read_rows(self.graph, triples, read_options)
        frame = self._scored_frame(rows.triples, self.triple_scores(rows.triples), True, explain)
        return rows.report_in(frame.set_axis(rows.numbers.numpy()))

    def evaluate(
        self,
        triples: Table = "test",
        *,
        relations: Sequence[str] | None = None,
        side: str = "both",
        filtered: bool = True,
        candidates: CandidateSpec = None,
        **read_options: Any,
    ) -> Metrics:
        """Ranks a split's triples, or new ones.

        Args:
            triples: A split's name; or a file, a DataFrame or a list of true triples, which are
                then filtered too. Rows with an unknown label are left out, and counted.
            relations, side, filtered, candidates: As for :func:`evaluate`.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            The ranks and their summaries.

        Example:
            >>> list(run.evaluate([("Lisbon", "located_in", "Europe")]).to_frame())
            ['head', 'relation', 'tail', 'side', 'rank']
        """
        graph, choices = self.graph, (relations, side, filtered, candidates)
        if isinstance(triples, str) and triples in SPLITS:
            return evaluate_triples(self.model, graph, triples, graph.triples(triples), *choices)
        rows = read_rows(graph, triples, read_options, facts=True)
        _, first_rows = np.unique(graph.keys(rows.triples).numpy(), return_index=True)
        given = select(rows.triples, torch.from_numpy(np.sort(first_rows)))
        metrics = evaluate_triples(self.model, graph, "given", given, *choices)
        metrics.caveats["unknown_labels"] = len(rows.skipped)
        metrics.notes += rows.notes
        return metrics

    def nearest(self, entity: str, k: int = 10) -> pd.DataFrame:
        """Finds the entities closest to one, by the model's own distance.

        Args:
            entity: Its id or name.
            k: How many.

        Returns:
            The columns ``entity`` and ``distance``, closest first, and any ``name`` and ``type``.

        Example:
            >>> list(run.nearest("Lisbon", k=3))
            ['entity', 'distance']
        """
        _check_count(k)
        index = int(self._trained_entity(entity))
        with self.scoring() as scorer:
            closeness = -scorer.embedding_model().entity_distances(index).cpu()
        closeness[index] = -torch.inf
        closeness[self._never_answers] = -torch.inf
        values, entities = top_of_list(closeness[None], k)
        found = values > -torch.inf
        about = self.graph.entity_frame(entities[found].tolist()).rename(
            columns={"label": "entity"}
        )
        about.insert(1, "distance", -values[found].numpy())
        return about

    def triple_scores(self, triples: Triples) -> Tensor:
        """Returns the scores of triples by index."""
        with self.scoring() as scorer:
            scores = scorer.score_triples(*(index.to(device_of(scorer)) for index in triples)).cpu()
        refuse_nan(scores)
        return scores

    def frame(self, triples: Triples, **columns: Any) -> pd.DataFrame:
        """Returns triples by label, with further columns, and any that are untrained marked."""
        head, rel, tail = (index.numpy() for index in triples)
        entities, relations = self._untrained_entities, self._untrained_relations
        untrained = entities[head] | relations[rel] | entities[tail]
        if untrained.any():
            columns["untrained"] = untrained
        return self.graph.named_frame(triples, **columns)

    def _trained_entity(self, label: str) -> Tensor:
        return _trained_index(self.graph.entity_labels, label, self._untrained_entities)

    def _trained_relation(self, label: str) -> Tensor:
        return _trained_index(self.graph.relation_labels, label, self._untrained_relations)

    def _or_default(self, candidates: CandidateSpec) -> CandidateSpec:
        return "types" if candidates is None and self.graph.types else candidates

    def _best_pairs(
        self, rel: int, k: int, include_known: bool, candidates: CandidateSpec
    ) -> pd.DataFrame:
        graph, trained = self.graph, self.graph.degrees.nonzero()[:, 0]
        heads, tails = None, candidate_index(graph, candidates, rel)
        if isinstance(candidates, str):
            heads = candidate_index(graph, candidates, rel + graph.num_relations)
            heads, tails = (x if x is None else x[contains(trained, x)] for x in (heads, tails))
        heads, tails = (trained if index is None else index for index in (heads, tails))
        known = None if include_known else self.known
        with self.scoring() as scorer:
            plausibility = Plausibility(scorer, graph, self.logit_scale)
            scores, head, tail = plausibility.top_pairs(rel, heads, tails, k, known)
        found = scores > -torch.inf
        triples = head[found], torch.full_like(head[found], rel), tail[found]
        return self._scored_frame(triples, scores[found], include_known)

    def _answer(
        self,
        queries: Triples,
        k: int,
        include_known: bool,
        candidates: CandidateSpec,
        explain: bool,
    ) -> tuple[Tensor, pd.DataFrame]:
        """Fills each query's ``BLANK``. Returns the answers, after each one's query number."""
        known, candidates = None if include_known else self.known, self._or_default(candidates)
        asks_relation = queries[1] == BLANK
        if explain and asks_relation.any():
            raise ValueError("An explanation belongs to a query with a relation.")
        with self.scoring() as scorer:
            parts = list(self._entity_answers(scorer, queries, k, known, candidates))
            if asks_relation.any():
                parts.append(self._relation_answers(scorer, queries, k, known, candidates))
        nothing = queries[1][:0]
        parts = parts or [_Answers(nothing, (nothing, nothing, nothing), nothing.float())]
        number, order = torch.cat([part.query for part in parts]).sort(stable=True)
        directed = select(concatenate(*(part.directed for part in parts)), order)
        scores = torch.cat([part.scores for part in parts])[order]
        return number, self._scored_frame(directed, scores, include_known, explain)

    def _entity_answers(
        self,
        scorer: Scorer,
        queries: Triples,
        k: int,
        known: KnownAnswers | None,
        candidates: CandidateSpec,
    ) -> Iterator[_Answers]:
        number = (queries[1] != BLANK).nonzero()[:, 0]
        head, rel, tail = select(queries, number)
        source, rel = head.maximum(tail), rel + self.graph.num_relations * (head == BLANK)
        is_listed = not (candidates is None or isinstance(candidates, str))
        excluded = None if is_listed else self._never_answers
        for rows, index in group_by_candidates(self.graph, candidates, rel):
            if len(rows) and (index is None or len(index)):
                own = source[rows], rel[rows]
                scores, answers = top_answers(scorer, *own, k, known, index, excluded)
                row, place = (scores > -torch.inf).nonzero().unbind(1)
                directed = own[0][row], own[1][row], answers[row, place]
                yield _Answers(number[rows[row]], directed, scores[row, place])

    def _relation_answers(
        self,
        scorer: Scorer,
        queries: Triples,
        k: int,
        known: KnownAnswers | None,
        candidates: CandidateSpec,
    ) -> _Answers:
        number = (queries[1] == BLANK).nonzero()[:, 0]
        head, _, tail = select(queries, number)
        scores = relation_scores(scorer, self.graph, head, tail, self.logit_scale)
        if isinstance(candidates, str) and candidates == "types":
            scores[~fitting_relations(self.graph, head, tail)] = -torch.inf
        elif not means_all(candidates):
            raise ValueError("For the relation between two entities, `candidates` is all or types.")
        if known:
            scores[known_relations(known, head, tail)] = -torch.inf
        scores, rel = top_of_list(scores, k)
        row, place = (scores > -torch.inf).nonzero().unbind(1)
        return _Answers(number[row], (head[row], rel[row, place], tail[row]), scores[row, place])

    def _scored_frame(
        self, directed: Triples, scores: Tensor, include_known: bool, explain: bool = False
    ) -> pd.DataFrame:
        triples, columns = as_stated(*directed, self.graph.num_relations), {"score": scores.numpy()}
        if include_known:
            columns["known"] = contains(self.known.keys, self.graph.keys(triples)).numpy()
        frame = self.frame(triples, **columns)
        if explain:
            with self.scoring() as scorer:
                return frame.assign(
                    **explanation.explain(scorer, self.graph, directed, scores.numpy())
                )
        return frame
