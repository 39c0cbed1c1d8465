"""What passes from a model's ``encode`` to its ``score``, and what its ``explain`` gives."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


@dataclass
class IndexQuery:
    """A batch of tail queries ``(head, rel, ?)``, as indices ``[B]``."""

    head: Tensor
    rel: Tensor


@dataclass
class Query(IndexQuery):
    """A batch of encoded tail queries. To pass more to ``score``, subclass it with more fields.

    Args:
        head, rel: The indices ``[B]``.
        entity: The heads' own embeddings ``[B, d]``, which the regulariser reads.
        vector: What is compared with the candidates, ``[B, d]``.

    Example:
        >>> head, rel, entity = torch.tensor([0]), torch.tensor([1]), torch.ones(1, 4)
        >>> nn.Query(head, rel, entity, vector=2 * entity).vector
        tensor([[2., 2., 2., 2.]])
    """

    entity: Tensor
    vector: Tensor


class Evidence(NamedTuple):
    """One term of a score, with its paths as steps ``(relation, entity)`` from the query's head."""

    weight: float
    paths: list[list[tuple[int, int]]]


class Attribution(NamedTuple):
    """A network's part of a score, and the paths that did most for it. They do not add up to it."""

    score: float
    paths: list[Evidence]
