"""Is a triple true? Calibrated probabilities, fitted on validation."""

from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.triples import Triples, concatenate, invert
from .false_triples import false_triples_for, reversed_facts
from .minimize import minimize
from .plausibility import Plausibility
from .prediction import Predictor
from .tables import Table, read_rows

# How strongly a relation's coefficients are pulled towards the common ones, in triples' worth.
SHRINKAGE = 1.0
_COMMON_SHRINKAGE = 0.01


def _logistic_loss(
    common: Tensor, own: Tensor, features: Tensor, rel: Tensor, truth: Tensor, weights: Tensor
) -> Tensor:
    logits = torch.linalg.vecdot(features, common + own.index_select(0, rel))
    misfit = F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
    penalty = SHRINKAGE * own.square().sum() + _COMMON_SHRINKAGE * common.square().sum()
    return misfit + penalty / 2


class Classifier:
    """Judges triples true or false, by a logistic model with terms for each relation.

    It reads a triple's score, its log-probability and its answer's prior, from each end. True and
    false triples have equal weight, so a probability assumes even odds beforehand, against false
    triples of the kind fitted on. Reversed facts are always among those.

    Args:
        run: What :func:`fit` or :func:`load` returns.
        false_triples: Known false triples to set against the validation split. By default CoDEx's
            verified ones on those graphs, and otherwise validation triples with a random end.
        read_options: As for :meth:`KnowledgeGraph.read`.

    Attributes:
        negatives: Where the false triples came from: ``"given"``, ``"verified"`` or ``"sampled"``.

    Example:
        >>> Classifier(run).negatives
        'sampled'
    """

    def __init__(
        self, run: Predictor, false_triples: Table | None = None, **read_options: Any
    ) -> None:
        self.run = run
        true = self._true_triples("valid")
        false, self.negatives = false_triples_for(run, "valid", false_triples, read_options)
        groups = true, false, reversed_facts(run)
        triples, sizes = concatenate(*groups), [len(group[0]) for group in groups]
        features = self._features(triples)
        self.centre, self.spread = features.mean(0), features.std(0).clamp(min=1e-12)

        each_group = (sizes[0] + sizes[1]) / 2
        weights = torch.cat([features.new_full((n,), each_group / max(n, 1)) for n in sizes])
        truth = (torch.arange(len(features), device="cpu") < sizes[0]).double()
        data = self._standardized(features), triples[1], truth, weights
        width = features.size(1) + 1
        starts = features.new_zeros(width), features.new_zeros(run.graph.num_relations, width)
        common, own = minimize(_logistic_loss, starts, data, iterations=300)
        self.coefficients = common + own

    def _true_triples(self, split: str) -> Triples:
        triples = self.run.graph.triples(split)
        if not len(triples[0]):
            raise ValueError(f"Classification needs {split} triples, and this run has none.")
        return triples

    def _features(self, triples: Triples) -> Tensor:
        run, columns = self.run, []
        for side in (triples, invert(*triples, run.graph.num_relations)):
            scores = run.triple_scores(side)
            with run.scoring() as scorer:
                plausibility = Plausibility(scorer, run.graph, run.logit_scale)
                columns += [scores, *plausibility.of_answers(side, scores)]
        return torch.stack(columns, 1).double()

    def _standardized(self, features: Tensor) -> Tensor:
        return F.pad((features - self.centre) / self.spread, (0, 1), value=1)

    def _probabilities(self, triples: Triples) -> Tensor:
        features = self._standardized(self._features(triples))
        return torch.linalg.vecdot(features, self.coefficients[triples[1]]).sigmoid()

    def classify(self, triples: Table, **read_options: Any) -> pd.DataFrame:
        """Judges triples.

        Args:
            triples: A file, a DataFrame or a list of triples.
            read_options: As for :meth:`KnowledgeGraph.read`.

        Returns:
            The triples, with the columns ``probability`` and ``true``. Rows with an unknown label
            are skipped, as in ``run.score``.

        Example:
            >>> Classifier(run).classify([("Python", "knows", "Hue Design lead")])["true"].tolist()
            [False]
        """
        rows = read_rows(self.run.graph, triples, read_options)
        probability = self._probabilities(rows.triples).numpy()
        frame = self.run.frame(rows.triples, probability=probability, true=probability > 0.5)
        return rows.report_in(frame.set_axis(rows.numbers.numpy()))

    def evaluate(
        self, false_triples: Table | None = None, split: str = "test", **read_options: Any
    ) -> dict[str, Any]:
        """Measures the classifier on a split's triples and on false ones.

        Args:
            false_triples, read_options: As for the constructor, but other triples.
            split: Where the true triples come from.

        Returns:
            ``accuracy``, ``f1``, the ``brier`` score, and the kinds of false triple used.

        Example:
            >>> Classifier(run).evaluate()["accuracy"] > 0.5
            True
        """
        true = self._true_triples(split)
        false, kind = false_triples_for(self.run, split, false_triples, read_options)
        probability = self._probabilities(concatenate(true, false))
        truth = torch.arange(len(probability), device="cpu") < len(true[0])
        said = probability > 0.5
        return {
            "accuracy": float((said == truth).double().mean()),
            "f1": 2 * int((said & truth).sum()) / int(said.sum() + truth.sum()),
            "brier": float((probability - truth.double()).square().mean()),
            "fitted_against": self.negatives,
            "measured_against": kind,
        }
