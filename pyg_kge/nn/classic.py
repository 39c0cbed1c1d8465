"""PyG's four models, subclassed to answer tail queries and to learn each inverse relation.

Their equations are PyG's own ``forward`` methods, and the tests hold these classes to those.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.nn import kge

from ..kernels.devices import device_of
from ..kernels.indexing import Candidates
from .base import Scorer
from .classic_forms import ComplExForm, DistMultForm, Form, RotatEForm, TransEForm, joined
from .inference import cached, in_inference
from .query import Query

# Joining or normalising the tables is a copy, which pays only for this many queries.
_JOINED_FROM = 32
_LARGEST_CACHED_TABLE = 2**26


@dataclass
class ClassicQuery(Query):
    relation: Tensor


class ClassicScorer(Scorer[ClassicQuery]):
    """Scores by a :class:`Form`."""

    form_class: type[Form]
    entity_parameters = ("node_emb", "node_emb_im")
    relation_parameters = ("rel_emb", "rel_emb_im")

    @property
    def form(self) -> Form:
        return self.form_class(self)

    def relations(self, rel: Tensor) -> Tensor:
        return self.form.relations(rel)

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> ClassicQuery:
        entity, relation = joined(self.form.entities(head)), self.relations(rel)
        return ClassicQuery(head, rel, entity, self.form.move(entity, relation), relation)

    def score(self, query: ClassicQuery, candidates: Candidates = slice(None)) -> Tensor:
        form = self.form
        if in_inference() and len(query.head) < _JOINED_FROM:
            return form.match_few(query.vector, candidates)
        if in_inference() and self.num_nodes * self.hidden_channels <= _LARGEST_CACHED_TABLE:
            table = cached(self, "entities", self.entity_embeddings)
            return form.match(query.vector, [table[candidates]])
        return form.match(query.vector, [joined(form.entities(candidates))])

    def score_relations(self, head: Tensor, tail: Tensor) -> Tensor:
        return self.form.match_relations(head, tail, self.relation_embeddings())

    def penalty(self, query: ClassicQuery) -> Tensor:
        n3 = self.form.n3(query.entity, query.relation)
        return super().penalty(query) if n3 is None else n3

    def entity_embeddings(self) -> Tensor:
        return joined(self.form.entities(slice(None)))

    def relation_embeddings(self) -> Tensor:
        return self.relations(torch.arange(2 * self.num_relations, device=device_of(self)))

    def entity_distances(self, index: int) -> Tensor:
        return self.form.distances(index)


class DistMult(ClassicScorer, kge.DistMult):
    """PyG's ``DistMult``, with reciprocal relations and the N3 penalty.

    Args:
        num_nodes, num_relations, hidden_channels, margin, sparse: As in PyG.

    Example:
        >>> nn.DistMult(100, 5, 16).rel_emb
        Embedding(10, 16)
    """

    form_class = DistMultForm
    fixed_shapes = True

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
    ) -> None:
        kge.DistMult.__init__(self, num_nodes, 2 * num_relations, hidden_channels, margin, sparse)
        self.num_relations = num_relations


class ComplEx(ClassicScorer, kge.ComplEx):
    """PyG's ``ComplEx``, with reciprocal relations and the N3 penalty.

    Args:
        num_nodes, num_relations, hidden_channels, sparse: As in PyG.

    Example:
        >>> nn.ComplEx(100, 5, 16).entity_embeddings().shape
        torch.Size([100, 32])
    """

    form_class = ComplExForm
    fixed_shapes = True
    coordinate_names = ("re", "im")

    def __init__(
        self, num_nodes: int, num_relations: int, hidden_channels: int, sparse: bool = False
    ) -> None:
        kge.ComplEx.__init__(self, num_nodes, 2 * num_relations, hidden_channels, sparse)
        self.num_relations = num_relations


class TransE(ClassicScorer, kge.TransE):
    """PyG's ``TransE``, with reciprocal relations.

    Args:
        num_nodes, num_relations, hidden_channels, margin, p_norm, sparse: As in PyG.

    Example:
        >>> nn.TransE(100, 5, 16, p_norm=2).rel_emb
        Embedding(10, 16)
    """

    form_class = TransEForm
    fixed_shapes = True

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        p_norm: float = 1.0,
        sparse: bool = False,
    ) -> None:
        sizes = num_nodes, 2 * num_relations, hidden_channels
        kge.TransE.__init__(self, *sizes, margin, p_norm, sparse)
        self.num_relations = num_relations


class RotatE(ClassicScorer, kge.RotatE):
    """PyG's ``RotatE``, with reciprocal relations.

    Args:
        num_nodes, num_relations, hidden_channels, margin, sparse: As in PyG.

    Example:
        >>> nn.RotatE(100, 5, 16).entity_embeddings().shape
        torch.Size([100, 32])
    """

    form_class = RotatEForm
    fixed_shapes = True
    coordinate_names = ("re", "im")

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
    ) -> None:
        kge.RotatE.__init__(self, num_nodes, 2 * num_relations, hidden_channels, margin, sparse)
        self.num_relations = num_relations
