"""The scoring seam that objectives, ranking and prediction are written against."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Embedding
from torch_geometric.nn.kge import KGEModel

from ..data.adjacency import Adjacency
from ..data.triples import check_range, with_inverses
from .kernels.product import linear
from .loader import TripletLoader
from .objective import Objective

T = TypeVar("T")
# A range of entities, a list ``[K]`` that the queries share, or each query's own ``[B, K]``.
Candidates = slice | Tensor
_TEST_SCORES = 2**22


class Query(NamedTuple):
    """A batch of encoded tail queries ``(head, rel, ?)``."""

    head: Tensor
    rel: Tensor
    entity: Tensor  # The heads' own embeddings.
    vector: Tensor
    extra: Any = None


class Evidence(NamedTuple):
    """One term of a score, with the paths behind it as steps ``(relation, entity)`` from the query's entity."""

    weight: float
    paths: list[list[tuple[int, int]]]


def rows(embedding: Embedding, candidates: Candidates) -> Tensor:
    if not isinstance(candidates, slice):
        return embedding(candidates)
    return embedding.weight if candidates == slice(None) else embedding.weight[candidates]


def inner(vector: Tensor, table: Tensor) -> Tensor:
    """Returns ``[B, K]`` inner products of ``vector [B, d]`` with ``table [K, d]`` or ``[B, K, d]``."""
    return linear(vector, table) if table.dim() == 2 else torch.linalg.vecdot(table, vector[:, None])


class QueryModel(KGEModel):
    """A ``KGEModel`` that answers tail queries. Relation ``r + num_relations`` is the inverse of ``r``.

    A subclass writes :meth:`encode` and :meth:`score`, and gets ``forward``, ``loss`` and ``test``.
    """

    objective = Objective()
    _memo: dict[str, Any] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__new__(cls)
        # So that `fit` can save how to rebuild it.
        model.__dict__["constructed_with"] = args, {name: value for name, value in kwargs.items() if name != "saved"}
        return model

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Query:
        """Encodes ``[B]`` queries. In training, ``target`` names the edge that a model must not look at."""
        raise NotImplementedError

    def score(self, query: Query, candidates: Candidates = slice(None)) -> Tensor:
        """Returns the scores ``[B, K]``; higher is likelier."""
        raise NotImplementedError

    def penalty(self, query: Query) -> Tensor:
        """The regulariser: by default, the mean squared norm of the batch's entities."""
        return query.entity.square().sum(-1).mean()

    def score_relations(self, head: Tensor, tail: Tensor) -> Tensor:
        """Scores every relation ``[B, 2R]`` between entity embeddings."""
        raise ValueError(f"{type(self).__name__} does not support relation_prediction.")

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence]:
        raise ValueError(
            "This run has no path model, so no known facts enter its scores. Train one with --model paths and "
            "combine the two with `pyg-kge blend`, or train with --model blend."
        )

    def entity_embeddings(self) -> Tensor:
        """Returns all that the model knows of each entity, ``[N, d]``, in its own geometry."""
        return self.node_emb.weight

    def entity_distances(self, index: int) -> Tensor:
        """Returns each entity's distance ``[N]`` from one. Models that score by inner product use the cosine."""
        table = self.entity_embeddings()
        return 1 - table @ table[index] / (table.norm(dim=1) * table[index].norm()).clamp(min=1e-30)

    @contextmanager
    def frozen(self, memo: dict[str, Any] | None = None) -> Iterator[None]:
        """Evaluation mode without gradients, in which what depends on the weights alone is computed once."""
        training, outer = [module for module in self.modules() if module.training], self._memo
        self.__dict__["_memo"] = {} if memo is None else memo
        for module in training:
            module.training = False
        try:
            with torch.no_grad():
                yield
        finally:
            self.__dict__["_memo"] = outer
            for module in training:
                module.training = True

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        if self._memo is None:
            return compute()
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def check(self, head: Tensor, rel: Tensor, tail: Tensor, inverses: bool) -> None:
        if head.is_cpu:  # Elsewhere this would stall the device, which checks its own indices.
            check_range("head_index", head, self.num_nodes)
            check_range("rel_type", rel, self.num_relations * (1 + inverses))
            check_range("tail_index", tail, self.num_nodes)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the score of each triple."""
        indices = torch.broadcast_tensors(head_index, rel_type, tail_index)
        head, rel, tail = (index.reshape(-1).long() for index in indices)
        self.check(head, rel, tail, inverses=True)
        return self.score(self.encode(head, rel), tail[:, None]).view(indices[0].shape)

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns ``self.objective`` over the triples and their inverses."""
        self.check(head_index, rel_type, tail_index, inverses=False)
        source, rel, target = with_inverses(head_index, rel_type, tail_index, self.num_relations)
        if type(self).forward is not QueryModel.forward:
            return self._loss_by_forward(source, rel, target)
        query = self.encode(source, rel, target)
        return self.query_loss(query, target) + self.objective.extras(self, query)

    def _loss_by_forward(self, source: Tensor, rel: Tensor, target: Tensor) -> Tensor:
        """A subclass with its own ``forward`` is ranked by it, so it must be trained by it too."""
        from .adapters import GeneralModel

        if any(isinstance(module, Adjacency) for module in self.modules()):
            raise TypeError("forward cannot hide a training triple from the graph. Override encode or score instead.")
        general = GeneralModel(self)
        loss = self.objective.by_query(general, general.encode(source, rel), target).mean()
        return loss + self.objective.extras(self, self.encode(source, rel))

    def query_loss(self, query: Query, target: Tensor) -> Tensor:
        return self.objective.by_query(self, query, target).mean()

    def loader(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, **kwargs: Any) -> TripletLoader:
        return TripletLoader(head_index, rel_type, tail_index, **kwargs)

    def test(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, batch_size: int, k: int = 10, log: bool = True
    ) -> tuple[float, float, float]:
        """PyG's mean rank (from 0), MRR and Hits@k: raw and tail-only. For papers' figures, use ``evaluate``."""
        if type(self).forward is not QueryModel.forward:
            return KGEModel.test(self, head_index, rel_type, tail_index, batch_size, k, log)
        self.check(head_index, rel_type, tail_index, inverses=True)
        entity = torch.arange(self.num_nodes, device=head_index.device)
        step, parts = max(1, min(256, _TEST_SCORES // self.num_nodes)), []
        with self.frozen():
            for head, rel, tail in zip(*(index.split(step) for index in (head_index, rel_type, tail_index))):
                scores, tail = self.score(self.encode(head, rel)), tail[:, None]
                if scores.sum().isnan():
                    raise FloatingPointError("The model gives NaN scores.")
                own = scores.gather(1, tail)
                # PyG sorts, which leaves ties in index order.
                parts.append(torch.where(entity < tail, scores >= own, scores > own).sum(1, dtype=torch.int32))
        ranks = torch.cat(parts)
        return float(ranks.float().mean()), float((1 / (ranks + 1)).mean()), int((ranks < k).sum()) / len(ranks)
