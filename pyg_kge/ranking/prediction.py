"""Predictions by label."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.labels import look_up
from ..data.provenance import check_compatible
from ..data.triples import Triples, as_stated, contains
from ..kernels.devices import device_of
from ..kernels.ranks import refuse_nan, top_of_list
from ..nn import Scorer
from ..nn.adapters import as_scorer
from ..nn.inference import inference
from .candidates import CandidateSpec, candidate_index, group_by_candidates
from .explanation import explain
from .known import KnownAnswers
from .plausibility import Plausibility
from .tables import Table, index_queries, index_triples
from .top import top_answers

_TRIPLES_PER_CALL = 4096


def _check_count(k: int) -> None:
    if k < 1:
        raise ValueError("`k` must be at least 1.")


def _trained_index(kind: str, label: str, ids: dict[str, int], untrained: np.ndarray) -> Tensor:
    index = look_up(kind, [label], ids)
    if untrained[int(index)]:
        raise ValueError(f"The {kind} {label!r} has no training fact, so nothing is known of it.")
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
        """Predicts tails for a head, heads for a tail, or with neither, facts of the relation.

        Args:
            head, relation, tail: Labels. Give the relation, and at most one of the others.
            k: How many answers.
            include_known: Also lists facts from train, valid and test, with the column ``known``.
            candidates: The possible answers, or ``"seen"``: those in that slot in training.
            explain: Adds the column ``evidence``: the known facts behind each score.

        Returns:
            The columns ``head``, ``relation``, ``tail`` and ``score``, highest score first.

        Example:
            >>> len(run.predict(tail="Python", relation="knows", k=3))
            3
        """
        if relation is None or (head is not None and tail is not None):
            raise ValueError(
                "Give a relation, and at most one of head and tail. For a whole triple, use score."
            )
        _check_count(k)
        rel = self._trained_relation(relation)
        if head is not None:
            source = self._trained_entity(head)
        elif tail is not None:
            source, rel = self._trained_entity(tail), rel + self.graph.num_relations
        elif explain:
            raise ValueError("An explanation belongs to a query: give a head or a tail too.")
        else:
            return self._predict_relation(int(rel), k, include_known, candidates)
        return self._answer(source, rel, k, include_known, candidates, explain)[1]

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

        Args:
            queries: A file, a DataFrame or a list of triples, whose head or tail is empty or ``?``.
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
        source, rel = index_queries(self.graph, queries, read_options)
        numbers, frame = self._answer(source, rel, k, include_known, candidates, explain)
        frame.insert(0, "query", numbers.numpy())
        return frame

    def score(self, triples: Table, *, explain: bool = False, **read_options: Any) -> pd.DataFrame:
        """Scores given triples, as predicting their tails would.

        Args:
            triples: A file, a DataFrame or a list of triples.
            explain: As for :meth:`predict`.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            The triples, with the columns ``score`` and ``known``.

        Example:
            >>> run.score([("Lisbon", "located_in", "Portugal")])["known"].tolist()
            [True]
        """
        indexed = index_triples(self.graph, triples, read_options)
        frame = self._scored_frame(indexed, self.triple_scores(indexed), include_known=True)
        if explain:
            frame["evidence"] = self._explain(indexed)
        return frame

    def nearest(self, entity: str, k: int = 10) -> pd.DataFrame:
        """Finds the entities closest to one, by the model's own distance.

        Args:
            entity: Its label.
            k: How many.

        Returns:
            The columns ``entity`` and ``distance``, closest first.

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
        labels = [self.graph.entities[i] for i in entities[found].tolist()]
        return pd.DataFrame({"entity": labels, "distance": -values[found].numpy()})

    def triple_scores(self, triples: Triples) -> Tensor:
        """Returns the scores of triples by index."""
        with self.scoring() as scorer:
            batches = zip(
                *(index.to(device_of(scorer)).split(_TRIPLES_PER_CALL) for index in triples)
            )
            parts = [scorer.score(scorer.encode(h, r), t[:, None])[:, 0] for h, r, t in batches]
        scores = torch.cat(parts).cpu()
        refuse_nan(scores)
        return scores

    def frame(self, triples: Triples, **columns: Any) -> pd.DataFrame:
        """Returns triples by label, with further columns, and any that are untrained marked."""
        head, rel, tail = (index.numpy() for index in triples)
        entities, relations = self._untrained_entities, self._untrained_relations
        untrained = entities[head] | relations[rel] | entities[tail]
        if untrained.any():
            columns["untrained"] = untrained
        return self.graph.frame(triples, **columns)

    def _trained_entity(self, label: str) -> Tensor:
        return _trained_index("entity", label, self.graph.entity_ids, self._untrained_entities)

    def _trained_relation(self, label: str) -> Tensor:
        return _trained_index("relation", label, self.graph.relation_ids, self._untrained_relations)

    def _predict_relation(
        self, rel: int, k: int, include_known: bool, candidates: CandidateSpec
    ) -> pd.DataFrame:
        graph, trained = self.graph, self.graph.degrees.nonzero()[:, 0]
        heads, tails = None, candidate_index(graph, candidates, rel)
        if isinstance(candidates, str):
            heads = candidate_index(graph, candidates, rel + graph.num_relations)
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
        source: Tensor,
        rel: Tensor,
        k: int,
        include_known: bool,
        candidates: CandidateSpec,
        explain: bool,
    ) -> tuple[Tensor, pd.DataFrame]:
        """Returns the answers, after the number of each one's query."""
        known = None if include_known else self.known
        parts = []
        with self.scoring() as scorer:
            for rows, index in group_by_candidates(self.graph, candidates, rel):
                if index is not None and not len(index):
                    continue
                excluded = self._never_answers if index is None else None
                scores, answers = top_answers(
                    scorer, source[rows], rel[rows], k, known, index, excluded
                )
                row, place = (scores > -torch.inf).nonzero().unbind(1)
                parts.append((rows[row], scores[row, place], answers[row, place]))
        nothing = rel[:0], rel[:0].float(), rel[:0]
        number, scores, answers = (torch.cat(pieces) for pieces in zip(*(parts or [nothing])))

        number, order = number.sort(stable=True)
        directed = source[number], rel[number], answers[order]
        stated = as_stated(*directed, self.graph.num_relations)
        frame = self._scored_frame(stated, scores[order], include_known)
        if explain:
            frame["evidence"] = self._explain(directed)
        return number, frame

    def _scored_frame(self, triples: Triples, scores: Tensor, include_known: bool) -> pd.DataFrame:
        columns = {"score": scores.numpy()}
        if include_known:
            columns["known"] = contains(self.known.keys, self.graph.keys(triples)).numpy()
        return self.frame(triples, **columns)

    def _explain(self, directed: Triples) -> list[list[dict[str, Any]]]:
        rows = torch.stack(directed, 1).tolist()
        with self.scoring() as scorer:
            return [explain(scorer, self.graph, *row) for row in rows]
