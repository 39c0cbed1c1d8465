"""Brings any ``KGEModel`` to the scoring seam."""

import torch
from torch import Tensor
from torch_geometric.nn import kge

from ..data.triples import invert
from . import classic
from .base import Candidates, Query, QueryModel

_PYG_MODELS = kge.TransE, kge.DistMult, kge.ComplEx, kge.RotatE
_FAST_FORMS = {cls.forward: getattr(classic, cls.__name__) for cls in _PYG_MODELS}
_NUMBERS_A_CALL = 2**21


class GeneralModel(QueryModel):
    """Scores through a model's own ``forward``, with flat indices and a bounded number of triples a call."""

    def __init__(self, model: kge.KGEModel) -> None:
        torch.nn.Module.__init__(self)
        self.model = model
        self.num_nodes, self.num_relations = model.num_nodes, model.num_relations

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        return Query(head, rel, head, head)

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        if isinstance(candidates, slice):
            candidates = torch.arange(*candidates.indices(self.num_nodes), device=query.head.device)
        width = candidates.size(-1)
        tails = candidates.expand(len(query.head), width)
        step, parts = max(1, _NUMBERS_A_CALL // self.model.hidden_channels), []
        for start in range(0, tails.numel(), step):
            place = torch.arange(start, min(start + step, tails.numel()), device=tails.device)
            row = place // width
            triples = [query.head[row], query.rel[row], tails[row, place % width]]
            if not isinstance(self.model, QueryModel):
                inverse = triples[1] >= self.num_relations
                flipped = invert(triples[0], triples[1], triples[2], self.num_relations)
                triples = [torch.where(inverse, *pair) for pair in zip(flipped, triples)]
            parts.append(self.model(*triples).reshape(len(place)))
        return torch.cat(parts).view(tails.shape)

    def entity_embeddings(self) -> Tensor:
        tables = (getattr(self.model, name, None) for name in ("node_emb", "node_emb_im"))
        return torch.cat([table.weight for table in tables if table is not None], 1)


def as_query_model(model: kge.KGEModel) -> QueryModel:
    """Returns the model, or a view over its parameters. A class with its own ``forward`` is scored by it."""
    if not isinstance(model, kge.KGEModel):
        raise TypeError(f"Expected a KGEModel, not {type(model).__name__}.")
    forward = type(model).forward
    if forward is QueryModel.forward:
        return model
    if forward not in _FAST_FORMS:
        return GeneralModel(model)
    view = object.__new__(_FAST_FORMS[forward])
    view.__dict__.update(model.__dict__)
    return view


def as_trainable(model: kge.KGEModel) -> kge.KGEModel:
    """Returns what ``fit`` calls ``loss`` on: PyG's four models get our objectives, and any other keeps its own."""
    stock = any(type(model).forward is cls.forward and type(model).loss is cls.loss for cls in _PYG_MODELS)
    return as_query_model(model) if stock else model
