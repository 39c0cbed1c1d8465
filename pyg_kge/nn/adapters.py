"""Brings any ``KGEModel`` to the scoring interface, by wrapping it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding
from torch_geometric.nn import kge

from ..data.triples import as_stated
from ..kernels.indexing import Candidates, as_indices
from . import classic
from .arguments import stored_arguments
from .base import Scorer, has_hooks, rows
from .classic import ClassicScorer
from .classic_forms import Form, joined
from .pointwise import score_pointwise
from .query import IndexQuery

OUR_SUBCLASS: dict[type[kge.KGEModel], type[ClassicScorer]] = {
    kge.TransE: classic.TransE,
    kge.DistMult: classic.DistMult,
    kge.ComplEx: classic.ComplEx,
    kge.RotatE: classic.RotatE,
}


class Adapter(Scorer):
    """Scores with the weights of ``model``, whose declarations it passes on."""

    def __init__(self, model: kge.KGEModel) -> None:
        Scorer.__init__(self, model.num_nodes, model.num_relations)
        self.model, self.hidden_channels = model, model.hidden_channels
        self.entity_parameters = getattr(
            model, "entity_parameters", ClassicScorer.entity_parameters
        )
        self.relation_parameters = getattr(
            model, "relation_parameters", ClassicScorer.relation_parameters
        )
        self.shared_parameters = getattr(model, "shared_parameters", ())
        if hasattr(model, "node_emb_im"):
            self.coordinate_names = ("re", "im")

    def arguments(self) -> dict[str, Any]:
        return stored_arguments(self.model)


class PyGAdapter(Adapter, ClassicScorer):
    """One of PyG's four models. It has no inverse relations, so they are derived."""

    def __init__(self, model: kge.KGEModel, pyg_class: type[kge.KGEModel]) -> None:
        super().__init__(model)
        self.form_class = OUR_SUBCLASS[pyg_class].form_class

    @property
    def form(self) -> Form:
        return self.form_class(self.model)

    def relations(self, rel: Tensor) -> Tensor:
        stated = self.form.relations(rel % self.num_relations)
        return torch.where((rel < self.num_relations)[:, None], stated, self.form.inverse(stated))

    def can_be_captured(self) -> bool:
        return type(self.model) in OUR_SUBCLASS and not self.sparse_parameters()


class ForwardAdapter(Adapter):
    """Any other model, scored through its own ``forward``."""

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> IndexQuery:
        return IndexQuery(head, rel)

    def score(self, query: IndexQuery, candidates: Candidates = slice(None)) -> Tensor:
        tails = as_indices(candidates, self.num_nodes, query.head.device)
        return score_pointwise(self._score_triples, query, tails, self.hidden_channels)

    def _score_triples(self, source: Tensor, rel: Tensor, answer: Tensor) -> Tensor:
        if isinstance(self.model, Scorer):
            return self.model(source, rel, answer)
        return self.model(*as_stated(source, rel, answer, self.num_relations))

    def entity_embeddings(self) -> Tensor:
        return self._tables("node_emb", "node_emb_im")

    def relation_embeddings(self) -> Tensor:
        return self._tables("rel_emb", "rel_emb_im")

    def _tables(self, *names: str) -> Tensor:
        tables = [getattr(self.model, name) for name in names if hasattr(self.model, name)]
        return joined([rows(table, slice(None)) for table in tables])


def _pyg_class(model: kge.KGEModel) -> type[kge.KGEModel] | None:
    """Returns the one of PyG's four models whose algebra gives this model's scores."""
    tables = ClassicScorer.entity_parameters + ClassicScorer.relation_parameters
    own_tables = [getattr(model, name) for name in tables if hasattr(model, name)]
    if has_hooks(model) or not all(isinstance(table, Embedding) for table in own_tables):
        return None
    return next((cls for cls in OUR_SUBCLASS if type(model).forward is cls.forward), None)


def as_scorer(model: kge.KGEModel) -> Scorer:
    """Returns the model, or a wrapper of it. A class with its own ``forward`` is scored by that."""
    if not isinstance(model, kge.KGEModel):
        raise TypeError(f"Expected a KGEModel, not {type(model).__name__}.")
    if isinstance(model, Scorer) and not model.has_own_forward():
        return model
    pyg_class = _pyg_class(model)
    return PyGAdapter(model, pyg_class) if pyg_class else ForwardAdapter(model)


def declarations(model: kge.KGEModel) -> Scorer:
    """Returns what holds a model's declarations: itself, or for a plain ``KGEModel`` a wrapper."""
    return model if isinstance(model, Scorer) else as_scorer(model)


def as_trainable(model: kge.KGEModel) -> kge.KGEModel:
    """Returns what ``fit`` calls ``loss`` on. PyG's four get our objectives; others keep theirs."""
    pyg_class = _pyg_class(model)
    has_pyg_loss = pyg_class is not None and type(model).loss is pyg_class.loss
    return as_scorer(model) if has_pyg_loss else model
