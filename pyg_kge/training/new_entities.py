"""Fits the rows of new entities, while every other weight stays as it is."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..data.triples import Triples, select
from ..kernels.devices import device_of, own_randomness, seed_generators
from ..nn import Scorer
from ..nn.adapters import as_trainable, declarations
from ..recipes.settings import Settings

BATCH_SIZE = 256
# Each new fact is seen about this often, in at least the steps that Adam needs to settle.
PASSES, FEWEST_STEPS = 20, 100
# The model knows the old triples by heart, so they push back less than they did in training.
OLD_TRIPLES_WEIGHT = 1.5


def _entity_parameters(model: KGEModel, num_nodes: int) -> list[Parameter]:
    declared = declarations(model)
    others = (*declared.relation_parameters, *declared.shared_parameters)
    return [
        parameter
        for name, parameter in model.named_parameters()
        if name.split(".")[0] not in others and parameter.shape[:1] == (num_nodes,)
    ]


def _typical_rows(old_rows: Tensor, graph: KnowledgeGraph, is_new: Tensor) -> Tensor:
    """Returns, for each new entity, the mean row of the old ones that have its relations."""
    new_counts = graph.roles.counts[is_new.numpy()]
    members = (graph.roles.counts[~is_new.numpy()] > 0).astype(np.float32).T

    def typical(values: np.ndarray) -> np.ndarray:
        role_means = members @ values / np.maximum(members.sum(1), 1)[:, None]
        return new_counts @ role_means / new_counts.sum(1)[:, None]

    flat = old_rows.reshape(len(old_rows), -1).float().cpu().numpy()
    rows = typical(flat)
    if old_rows.dim() > 1:  # A mean is short, and a short vector may be near every answer.
        lengths = np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        rows *= typical(np.linalg.norm(flat, axis=1, keepdims=True)) / lengths
    return torch.from_numpy(rows).to(old_rows).view(-1, *old_rows.shape[1:])


class _Facts:
    """The training triples with a new entity, or those without."""

    def __init__(self, model: KGEModel, triples: Triples, settings: Settings, new: Tensor) -> None:
        self.model, self.size = as_trainable(model), len(triples[0])
        self.triples = head, _, tail = [index.to(new.device) for index in triples]
        frequency = torch.cat([head, tail]).bincount(minlength=model.num_nodes) / (2 * self.size)
        self.objective = replace(settings.objective, target_frequency=frequency, favoured=new)

    def summed_loss(self) -> Tensor:
        """Estimates it from a sample."""
        rows = torch.randint(self.size, (BATCH_SIZE,), device=self.triples[0].device)
        if isinstance(self.model, Scorer):
            self.model.objective = self.objective
        return self.size * self.model.loss(*(index[rows] for index in self.triples))


def fit_new_entities(
    model: KGEModel, graph: KnowledgeGraph, is_new: Tensor, settings: Settings
) -> None:
    """Minimises the run's own loss, over the whole graph, in the new entities' rows alone.

    The old triples count too. There a new entity is only ever a wrong answer, and without them it
    would rise to the top of every list.
    """
    tables, device = _entity_parameters(model, graph.num_nodes), device_of(model)
    if not (is_new.any() and tables):
        return
    new = is_new.nonzero()[:, 0].to(device)
    triples = head, _, tail = graph.triples("train")
    has_new = is_new[head] | is_new[tail]
    new_facts = _Facts(model, select(triples, has_new), settings, new)
    old_facts = _Facts(model, select(triples, ~has_new), settings, new)
    steps = max(FEWEST_STEPS, math.ceil(PASSES * new_facts.size / BATCH_SIZE))

    rows, groups = [], []
    for table in tables:
        old_rows = table.detach()[~is_new.to(device)]
        rows.append(_typical_rows(old_rows, graph, is_new))
        table.detach()[new] = rows[-1]
        # So few steps must be large: at first, as large as the table's own numbers.
        groups.append({"params": rows[-1], "lr": float(old_rows.std(correction=0))})
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)

    model.train()
    with own_randomness(device):
        seed_generators(device, settings.seed)
        for _ in range(steps):
            loss = new_facts.summed_loss() + OLD_TRIPLES_WEIGHT * old_facts.summed_loss()
            grads = torch.autograd.grad(loss / new_facts.size, tables, materialize_grads=True)
            for own, grad in zip(rows, grads):
                own.grad = grad.index_select(0, new).to_dense()
            optimizer.step()
            schedule.step()
            for table, own in zip(tables, rows):
                table.detach()[new] = own
    if not all(own.isfinite().all() for own in rows):
        raise FloatingPointError("Fitting the new entities diverged. Use `start_from` instead.")
