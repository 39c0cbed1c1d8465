"""Keeps some entities' embeddings as they are, while the rest of their table trains."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..kernels.devices import device_of
from ..kernels.indexing import sparse_rows
from ..nn.entity_vectors import entity_tables


class FrozenRows:
    """With ``frozen``, the rows of the entities that the graph has vectors for."""

    def __init__(self, model: KGEModel, graph: KnowledgeGraph, frozen: bool) -> None:
        self.tables = entity_tables(model) if frozen else []
        if frozen and graph.vectors is None:
            raise ValueError("freeze_entity_vectors needs `entity_vectors`.")
        if frozen and graph.vectors is not None:
            self.is_frozen = ~graph.vectors[:, 0].isnan().to(device_of(model))
            self.rows = self.is_frozen.nonzero()[:, 0]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Undoes an optimiser's step for them. A zero gradient would not stop weight decay."""
        saved = []
        for table in self.tables:
            rows = self.rows
            if table.grad is not None and table.grad.is_sparse:  # Only these can move.
                rows = sparse_rows(table.grad)[0]
                rows = rows[self.is_frozen[rows]]
            saved.append((table, rows, table.detach()[rows]))
        yield
        with torch.no_grad():
            for table, rows, values in saved:
                table[rows] = values
