"""The scoring interface, and what a model declares about itself."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Generic, Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Module, Parameter
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.provenance import adjacencies
from ..data.triples import check_range, with_inverses
from ..kernels.devices import is_host, keep_freed_memory, work_sizes
from ..kernels.indexing import Candidates, as_indices
from ..kernels.product import linear
from ..kernels.ranks import place_in_list
from .arguments import stored_arguments
from .distances import cosine_distances
from .inference import inference
from .loader import TripletLoader
from .objective import Objective
from .pointwise import score_pointwise
from .query import Attribution, Evidence, IndexQuery, Query

Q = TypeVar("Q", bound=IndexQuery)


def has_hooks(module: Module) -> bool:
    """Whether calling this module runs more than its class's ``forward``."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in vars(module)


def rows(embedding: Embedding, candidates: Candidates) -> Tensor:
    """Looks candidates up in a table, without a copy where they are a range.

    Args:
        embedding: The table.
        candidates: As given to ``score``: a slice, ``[K]`` or ``[B, K]``.

    Returns:
        ``[K, d]`` or ``[B, K, d]``.

    Example:
        >>> nn.rows(torch.nn.Embedding(10, 4), slice(2, 5)).shape
        torch.Size([3, 4])
    """
    if not isinstance(candidates, slice):
        return embedding(candidates)
    if type(embedding) is not Embedding or embedding.max_norm or has_hooks(embedding):
        return embedding(as_indices(candidates, embedding.num_embeddings, embedding.weight.device))
    return embedding.weight if candidates == slice(None) else embedding.weight[candidates]


def inner(vector: Tensor, table: Tensor) -> Tensor:
    """Multiplies each query's vector by the candidates' rows.

    Args:
        vector: ``[B, d]``.
        table: ``[K, d]``, or each query's own ``[B, K, d]``.

    Returns:
        The inner products ``[B, K]``.

    Example:
        >>> nn.inner(torch.ones(1, 4), torch.ones(2, 4))
        tensor([[4., 4.]])
    """
    if table.dim() == 2:
        return linear(vector, table)
    return torch.linalg.vecdot(table, vector[:, None])


class Scorer(KGEModel, Generic[Q]):
    """A ``KGEModel`` that answers tail queries. Relation ``r + num_relations`` is the inverse of r.

    A subclass writes :meth:`encode` and :meth:`score`, and gets ``forward``, ``loss`` and ``test``.
    This class has no weights: for a model with embeddings, subclass :class:`QueryModel`.

    Args:
        num_nodes, num_relations: The graph's sizes.

    Attributes:
        objective: What ``loss`` computes.
        entity_parameters: The attributes that have a row for each entity.
        relation_parameters: Those with a row for each relation, and perhaps each inverse.
        shared_parameters: Those with neither. Growing a run reads these three.
        reuses_weights: Whether a grown run starts from the earlier one's weights.
        fixed_shapes: Whether ``loss`` can be replayed from a CUDA graph: it reads nothing back,
            and its shapes depend on the batch's size alone. A subclass does not inherit this.
        coordinate_names: What an export calls the equal parts of an embedding.

    Example:
        >>> isinstance(CoPE(100, 5, 16), nn.Scorer)
        True
    """

    objective = Objective()
    entity_parameters: tuple[str, ...] = ()
    relation_parameters: tuple[str, ...] = ()
    shared_parameters: tuple[str, ...] = ()
    reuses_weights = True
    fixed_shapes = False
    coordinate_names: tuple[str, ...] = ("x",)

    def __init__(self, num_nodes: int, num_relations: int) -> None:
        Module.__init__(self)  # KGEModel's would add two embedding tables.
        self.num_nodes, self.num_relations, self.hidden_channels = num_nodes, num_relations, 0

    # Scoring

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> Q:
        """Encodes ``[B]`` queries. In training, ``target`` names the edge that must be hidden."""
        raise NotImplementedError

    def score(self, query: Q, candidates: Candidates = slice(None)) -> Tensor:
        """Returns the scores ``[B, K]`` of a slice, ``[K]`` or ``[B, K]``. Higher is likelier."""
        raise NotImplementedError

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the score of each triple."""
        indices = torch.broadcast_tensors(head_index, rel_type, tail_index)
        head, rel, tail = (index.reshape(-1).long() for index in indices)
        self._check_indices(head, rel, tail, 2 * self.num_relations)
        return self.score_triples(head, rel, tail).view(indices[0].shape)

    def score_triples(self, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
        """Scores ``[B]`` triples. Without gradients, in batches, since a query may be large."""
        size = max(1, len(head)) if torch.is_grad_enabled() else 4 * work_sizes(head.device).queries
        batches = zip(head.split(size), rel.split(size), tail.split(size))
        return torch.cat([self.score(self.encode(h, r), t[:, None])[:, 0] for h, r, t in batches])

    def has_own_forward(self) -> bool:
        """If so, the model is ranked by that ``forward``, and so must be trained by it."""
        return type(self).forward is not Scorer.forward

    def _check_indices(self, head: Tensor, rel: Tensor, tail: Tensor, num_relations: int) -> None:
        if is_host(head.device):  # A GPU checks its own indices, without waiting.
            check_range("head_index", head, self.num_nodes)
            check_range("rel_type", rel, num_relations)
            check_range("tail_index", tail, self.num_nodes)

    def test(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor,
        batch_size: int,
        k: int = 10,
        log: bool = True,
    ) -> tuple[float, float, float]:
        """Returns PyG's raw, tail-only mean rank (from 0), MRR and Hits@k.

        For papers' figures, use ``evaluate``.
        """
        with inference(self):
            if self.has_own_forward():
                return KGEModel.test(self, head_index, rel_type, tail_index, batch_size, k, log)
            self._check_indices(head_index, rel_type, tail_index, 2 * self.num_relations)
            sizes = work_sizes(head_index.device)
            step = max(1, min(sizes.queries, sizes.scores // self.num_nodes))
            batches = zip(head_index.split(step), rel_type.split(step), tail_index.split(step))
            ranks = torch.cat(
                [place_in_list(self.score(self.encode(h, r)), t) for h, r, t in batches]
            )
        mrr = float((1 / (ranks + 1)).mean())
        return float(ranks.float().mean()), mrr, int((ranks < k).sum()) / len(ranks)

    # Training

    def loader(
        self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, **kwargs: Any
    ) -> TripletLoader:
        """Returns batches of triples, as PyG's does."""
        keep_freed_memory()  # Training is about to begin, in `fit` or in a user's own loop.
        return TripletLoader(head_index, rel_type, tail_index, **kwargs)

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns ``self.objective`` over the triples and their inverses."""
        self._check_indices(head_index, rel_type, tail_index, self.num_relations)
        source, rel, target = with_inverses(head_index, rel_type, tail_index, self.num_relations)
        query = self.encode(source, rel, target)
        if self.has_own_forward():
            loss = self._loss_by_forward(query, target)
        else:
            loss = self.query_loss(query, target)
        if self.objective.regularization:
            loss = loss + self.objective.regularization * self.penalty(query)
        if self.objective.relation_prediction:
            loss = loss + self.objective.relation_prediction * self._relation_loss(query)
        return loss

    def query_loss(self, query: Q, target: Tensor) -> Tensor:
        """Returns the mean loss of the queries, without the penalty."""
        return self.objective.by_query(partial(self.score, query), target, self.num_nodes).mean()

    def _loss_by_forward(self, query: Q, target: Tensor) -> Tensor:
        if adjacencies(self):
            raise TypeError(
                "forward cannot hide a training triple from the graph. "
                "Override encode or score instead."
            )

        def score(candidates: Candidates) -> Tensor:
            tails = as_indices(candidates, self.num_nodes, target.device)
            return score_pointwise(self, query, tails, self.hidden_channels)

        return self.objective.by_query(score, target, self.num_nodes).mean()

    def _relation_loss(self, query: Q) -> Tensor:
        if not isinstance(query, Query):
            raise ValueError(f"{type(self).__name__} does not support relation_prediction.")
        # The queries are triples and then their inverses, so each one's tail is another's head.
        tails = query.entity.roll(len(query.rel) // 2, 0)
        scores = self.score_relations(query.entity, tails)
        return F.cross_entropy(self.objective.logits(scores), query.rel)

    def penalty(self, query: Q) -> Tensor:
        """The regulariser: by default, the mean squared norm of the batch's entities."""
        if not isinstance(query, Query):
            raise ValueError(f"{type(self).__name__} does not support regularization.")
        return query.entity.square().sum(-1).mean()

    def score_relations(self, head: Tensor, tail: Tensor) -> Tensor:
        """Scores every relation ``[B, 2R]`` between entity embeddings."""
        raise ValueError(f"{type(self).__name__} does not support relation_prediction.")

    def fine_tuning_stages(self) -> list[tuple[list[Parameter], float]]:
        """Returns the stages after training, as (the parameters that move, learning rate)."""
        return []

    def sparse_parameters(self) -> list[Tensor]:
        """Returns the parameters whose gradients are sparse."""
        tables = (module for module in self.modules() if isinstance(module, Embedding))
        return [table.weight for table in tables if table.sparse]

    def can_be_captured(self) -> bool:
        """A subclass may do anything in its methods, so it must declare ``fixed_shapes`` itself."""
        return vars(type(self)).get("fixed_shapes", False) and not self.sparse_parameters()

    # Building

    @classmethod
    def from_graph(cls, graph: KnowledgeGraph, **arguments: Any) -> Self:
        """Builds a model for a graph, with the constructor's other ``arguments``."""
        return cls(graph.num_nodes, graph.num_relations, **arguments)

    @classmethod
    def for_weights(
        cls, graph: KnowledgeGraph, weights: Mapping[str, Tensor], **arguments: Any
    ) -> Self:
        """Builds a model that is about to load ``weights``, and need not derive what they hold."""
        return cls.from_graph(graph, **arguments)

    def arguments(self) -> dict[str, Any]:
        """Returns the constructor's arguments: by default, the attributes of the same names."""
        return stored_arguments(self)

    # Looking inside

    def entity_embeddings(self) -> Tensor:
        """Returns all that the model knows of each entity, ``[N, d]``, in its own geometry."""
        raise ValueError(f"{type(self).__name__} has no embeddings.")

    def relation_embeddings(self) -> Tensor:
        """Returns ``[R, d]``, or ``[2R, d]`` with the inverses."""
        raise ValueError(f"{type(self).__name__} has no embeddings.")

    def entity_distances(self, index: int) -> Tensor:
        """Returns each entity's distance ``[N]`` from one: by default, 1 minus the cosine."""
        return cosine_distances([self.entity_embeddings()], index)

    def ball_curvature(self) -> float | None:
        """Returns k if the embeddings lie in a Poincaré ball of curvature -k."""
        return None

    def embedding_model(self) -> "Scorer":
        """Returns the model whose embeddings stand for this one."""
        return self

    def explain(self, head: int, rel: int, tail: int) -> list[Evidence] | None:
        """Returns the terms that known facts add to a score, or ``None`` if no facts enter it."""
        return None

    def attribute(self, head: int, rel: int, tail: int) -> Attribution | None:
        """Returns what a network adds to a score, and by which paths; or ``None``."""
        return None


class QueryModel(Scorer[Q]):
    """A :class:`Scorer` with the tables ``node_emb [N, d]`` and ``rel_emb [2R, d]``.

    Args:
        num_nodes, num_relations: The graph's sizes.
        hidden_channels: The dimension d.
        sparse: Gives the entities' table sparse gradients.
        relation_channels: The relations' dimension, if it is not d.

    Example:
        >>> class Product(nn.QueryModel):
        ...     def encode(self, head, rel, target=None):
        ...         entity = self.node_emb(head)
        ...         return nn.Query(head, rel, entity, entity * self.rel_emb(rel))
        ...
        ...     def score(self, query, candidates=slice(None)):
        ...         return nn.inner(query.vector, nn.rows(self.node_emb, candidates))
        >>> run = fit(Product, datasets.load("example"), epochs=2)
    """

    entity_parameters: tuple[str, ...] = ("node_emb",)
    relation_parameters: tuple[str, ...] = ("rel_emb",)

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        relation_channels: int | None = None,
    ) -> None:
        KGEModel.__init__(self, num_nodes, num_relations, hidden_channels, sparse)
        self.relation_channels = relation_channels
        self.rel_emb = Embedding(2 * num_relations, relation_channels or hidden_channels)

    def entity_embeddings(self) -> Tensor:
        return rows(self.node_emb, slice(None))

    def relation_embeddings(self) -> Tensor:
        return rows(self.rel_emb, slice(None))
