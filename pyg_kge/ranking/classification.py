"""Is a triple true? Per-relation thresholds and calibrated probabilities, fitted on validation."""

from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import datasets
from ..data.triples import Triples, concatenate, contains, invert, select
from .prediction import Predictor, Table

# How strongly a relation's line is pulled towards the common one, in validation triples' worth.
SHRINKAGE = 1.0


class Classifier:
    """A logistic model of a triple's two scores, from its head and from its tail, with terms for each relation.

    A relation's threshold is where its probability is one half. True and false triples are given equal
    weight, so a probability assumes even odds beforehand, against false triples of the kind fitted on.

    Args:
        false_triples: Known false triples to set against the validation split. By default CoDEx's verified
            ones on those graphs, and otherwise validation triples with a random head or tail.
    """

    def __init__(self, run: Predictor, false_triples: Table | None = None, **read_options: Any) -> None:
        self.run = run
        triples, truth, self.negatives = self._labelled("valid", false_triples, read_options)
        scores = self._scores(triples)
        self.centre, self.spread = scores.mean(0), scores.std(0).clamp(min=1e-12)
        common = scores.new_zeros(3, requires_grad=True)
        own = scores.new_zeros(run.graph.num_relations, 3, requires_grad=True)
        balance = 0.5 / torch.where(truth, truth.double().mean(), 1 - truth.double().mean())
        optimizer = torch.optim.LBFGS([common, own], max_iter=300, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            logits = self._logits(scores, triples[1], common + own)
            value = F.binary_cross_entropy_with_logits(logits, truth.double(), balance, reduction="sum")
            value = value + SHRINKAGE * (own.square().sum() + common.square().sum() / 100) / 2
            value.backward()
            return value

        optimizer.step(loss)
        self.coefficients = (common + own).detach()

    def _scores(self, triples: Triples) -> Tensor:
        sides = triples, invert(*triples, self.run.graph.num_relations)
        return torch.stack([self.run.triple_scores(side) for side in sides], 1).double()

    def _logits(self, scores: Tensor, rel: Tensor, coefficients: Tensor) -> Tensor:
        features = F.pad((scores - self.centre) / self.spread, (0, 1), value=1)
        return torch.linalg.vecdot(features, coefficients.index_select(0, rel))

    def _probabilities(self, triples: Triples) -> Tensor:
        return self._logits(self._scores(triples), triples[1], self.coefficients).sigmoid()

    def _labelled(
        self, split: str, false_triples: Table | None, read_options: dict[str, Any]
    ) -> tuple[Triples, Tensor, str]:
        """Returns a split's triples and false ones, which are true, and where the false ones come from."""
        run, graph = self.run, self.run.graph
        true = head, rel, tail = graph.triples(split)
        if not len(head):
            raise ValueError(f"Classification needs {split} triples, and this run has none.")
        if false_triples is not None:
            false, kind = run.index(false_triples, **read_options), "given"
            if count := int(contains(run.known.keys, graph.keys(false)).sum()):
                raise ValueError(f"{count:,} of the false triples are facts of the graph.")
        elif graph.name in ("codex-s", "codex-m"):
            false, kind = run.index(datasets.false_triples(graph.name, split)), "verified"
        else:
            chance = torch.Generator().manual_seed(int(split == "test"))
            other = torch.randint(graph.num_nodes, head.shape, generator=chance, device="cpu")
            at_head = torch.rand(head.shape, generator=chance, device="cpu") < 0.5
            false, kind = (torch.where(at_head, other, head), rel, torch.where(at_head, tail, other)), "sampled"
            false = select(false, ~contains(run.known.keys, graph.keys(false)))
            if not len(false[0]):
                raise ValueError(f"The {split} split is too small to sample false triples from. Give your own.")
        return concatenate(true, false), torch.arange(len(head) + len(false[0]), device="cpu") < len(head), kind

    def classify(self, triples: Table, **read_options: Any) -> pd.DataFrame:
        """Returns the triples with the columns ``probability`` and ``true``."""
        indexed = self.run.index(triples, **read_options)
        probability = self._probabilities(indexed).numpy()
        return self.run.graph.frame(indexed, probability=probability, true=probability > 0.5)

    def evaluate(self, false_triples: Table | None = None, split: str = "test", **read_options: Any) -> dict[str, Any]:
        """Returns accuracy, F1 and the Brier score on a split's triples and false ones."""
        triples, truth, negatives = self._labelled(split, false_triples, read_options)
        probability = self._probabilities(triples)
        said = probability > 0.5
        return {
            "accuracy": float((said == truth).double().mean()),
            "f1": 2 * int((said & truth).sum()) / int(said.sum() + truth.sum()),
            "brier": float((probability - truth.double()).square().mean()),
            "fitted_against": self.negatives,
            "measured_against": negatives,
        }
