"""Starts a model's entities from given vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Parameter
from torch_geometric.nn.kge import KGEModel

from .adapters import declarations
from .base import Scorer


def has_entity_tables(cls: type[KGEModel]) -> bool:
    return not issubclass(cls, Scorer) or bool(cls.entity_parameters)


def entity_tables(model: KGEModel) -> list[Parameter]:
    """Returns the tables that, side by side, hold the entities' embeddings."""
    owners = (getattr(model, name, None) for name in declarations(model).entity_parameters)
    return [owner.weight for owner in owners if isinstance(owner, Embedding)]  # type: ignore[misc]


def _to_dimension(vectors: Tensor, dimension: int) -> Tensor:
    """Keeps the principal components, spread over all coordinates, at a mean length of 1."""
    centred = vectors.double() - vectors.double().mean(0) * (len(vectors) > 1)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -dimension:]
    components = F.pad(centred @ axes, (0, dimension - axes.size(1)))
    # Models weigh their coordinates alike, and one that is zero throughout may never move.
    noise = torch.randn(dimension, dimension, generator=torch.Generator().manual_seed(0))
    turned = components @ torch.linalg.qr(noise.double()).Q
    return turned / turned.norm(dim=1).mean().clamp(min=1e-30)


def start_from_vectors(model: KGEModel, vectors: Tensor) -> None:
    """Writes ``vectors [N, any]`` into the tables, but for the rows that are NaN."""
    if not (tables := entity_tables(model)):
        return
    given, widths = ~vectors[:, 0].isnan(), [table.size(1) for table in tables]
    rows = vectors[given]
    if rows.size(1) != sum(widths):
        rows = _to_dimension(rows, sum(widths))
    for table, part in zip(tables, rows.split(widths, 1)):
        table.detach()[given.to(table.device)] = part.to(table)
