"""A model's constructor arguments: which it takes, and which it was given."""

import inspect
from typing import Any

from torch.nn import Embedding, Module

# These come from the graph, or from saved weights, and are no choice of the user's.
_NOT_CHOSEN = ("self", "num_nodes", "num_relations", "edge_index", "edge_type", "rules")


def constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Returns the arguments that a user can set. ``**kwargs`` stands for the parent's."""
    found: dict[str, inspect.Parameter] = {}
    for ancestor in cls.__mro__:
        if "__init__" not in vars(ancestor):
            continue
        parameters = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
        for parameter in parameters:
            named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if named and parameter.name not in _NOT_CHOSEN:
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def stored_arguments(model: Module) -> dict[str, Any]:
    """Returns the arguments that a model keeps as plain attributes of the same names."""
    names = [name for name in constructor_parameters(type(model)) if hasattr(model, name)]
    found = {name: getattr(model, name) for name in names if _is_plain(getattr(model, name))}
    table = getattr(model, "node_emb", None)
    if isinstance(table, Embedding):
        found["sparse"] = table.sparse  # That is where PyG keeps it.
    return found
