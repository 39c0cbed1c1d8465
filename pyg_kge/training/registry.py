"""Models by name, and how to rebuild one from its arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch_geometric.nn import kge

from .. import nn
from ..data import KnowledgeGraph
from .settings import Plan
from .storage import under

MODELS: dict[str, type] = {
    "cope": nn.CoPE,
    "coee": nn.CoEE,
    "riq-kgc": nn.RiQKGC,
    "transe": nn.TransE,
    "distmult": nn.DistMult,
    "complex": nn.ComplEx,
    "rotate": nn.RotatE,
    "paths": nn.Paths,
}
# Instances of PyG's own classes can be trained and saved too.
PLAIN = {f"pyg-{cls.__name__.lower()}": cls for cls in (kge.TransE, kge.DistMult, kge.ComplEx, kge.RotatE)}
CLASSES = MODELS | PLAIN
_FROM_THE_GRAPH = ("self", "num_nodes", "num_relations", "edge_index", "edge_type", "saved")


def _parameters(cls: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(cls.__init__).parameters


def default_arguments(name: str) -> dict[str, Any]:
    """Returns the constructor arguments that a user can set, with their defaults as JSON would hold them."""
    cls = PLAIN.get(f"pyg-{name}", CLASSES.get(name))
    defaults = {key: p.default for key, p in _parameters(cls).items() if key not in _FROM_THE_GRAPH} if cls else {}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in defaults.items()}


def family(model: kge.KGEModel) -> str | None:
    """Returns the name whose recipe suits a model."""
    return next((name.removeprefix("pyg-") for name, cls in CLASSES.items() if isinstance(model, cls)), None)


def describe(model: kge.KGEModel) -> tuple[str, dict[str, Any]]:
    """Returns an instance's name and arguments. A user's own class is only named: nothing of it is imported."""
    name = next((name for name, cls in CLASSES.items() if type(model) is cls), None)
    if name is None:
        return f"custom:{type(model).__qualname__}", {"hidden_channels": model.hidden_channels}
    if name in PLAIN:
        own = {key: getattr(model, key) for key in default_arguments(name) if key != "sparse"}
        return name, {**own, "sparse": model.node_emb.sparse}
    args, kwargs = model.constructed_with
    given = dict(zip(list(_parameters(type(model)))[1:], args)) | kwargs
    return name, {key: value for key, value in given.items() if key not in _FROM_THE_GRAPH}


def build(plan: Plan, graph: KnowledgeGraph, saved: Mapping[str, Tensor] | None = None) -> kge.KGEModel:
    """Constructs a plan's model. ``saved`` weights spare it from deriving again what they hold."""
    if plan.parts:
        parts = [build(part, graph, saved and under(f"parts.{i}.", saved)) for i, part in enumerate(plan.parts)]
        return nn.Blend(graph.num_nodes, graph.num_relations, parts)
    if plan.model not in CLASSES:
        name = plan.model.removeprefix("custom:")
        raise ValueError(f"This run's model is your own class {name}. In Python, pass an instance as model=.")
    cls, arguments = CLASSES[plan.model], dict(plan.arguments)
    if "edge_index" in _parameters(cls):
        arguments.update(edge_index=graph.train.edge_index, edge_type=graph.train.edge_type, saved=saved)
    return cls(graph.num_nodes, graph.num_relations, **arguments)
