"""A recipe: all that training needs to know about one model, beyond its class."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..data import KnowledgeGraph
from ..nn import Scorer
from ..nn.arguments import constructor_parameters
from .checking import as_json, check_names, check_type
from .scaling import scaled_sizes
from .settings import SETTING_TYPES, Plan, Settings

PRESETS = ("default", "best", "paper")
# For each setting, a list of choices, or a pair of bounds on a log scale.
SearchSpace = dict[str, list[Any] | tuple[float, float]]
OWN_NEGATIVES = 64  # For a loss that needs some, where the preset scores every entity.
DROPOUT_RATES = [0.0, 0.1, 0.2, 0.3, 0.5]


class Recipe:
    """Presets, a search space and a memory estimate. As it stands, it suits most embedding models.

    Override what you know better, and pass an instance to :func:`register`.

    Args:
        name: What ``fit`` and a saved run call the model.
        model_class: The model's class.

    Attributes:
        equation_arguments: The arguments that change the paper's score, not only its training.
        incidental: The settings and arguments that are no departure from the paper.
        tables_per_entity: How many tables of ``hidden_channels`` columns the entities have.

    Example:
        >>> class Quick(recipes.Recipe):
        ...     def preset(self, graph, best, device):
        ...         return super().preset(graph, best, device) | {"epochs": 20 if best else 2}
    """

    equation_arguments: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ("seed", "validate_every")
    tables_per_entity = 1

    def __init__(self, name: str, model_class: type[KGEModel]) -> None:
        self.name, self.model_class = name, model_class

    # What a model's recipe overrides.

    def preset(self, graph: KnowledgeGraph, best: bool, device: torch.device) -> dict[str, Any]:
        """Returns the settings and model arguments of the ``default`` or the ``best`` preset."""
        return scaled_sizes(graph, 256 if best else 128, 100 if best else 50) | {"lr": 1e-2}

    def alternatives(self, graph: KnowledgeGraph, best: bool) -> list[dict[str, Any]]:
        """Returns other values for a preset. ``fit`` trains each, and validation chooses."""
        return []

    def paper(self, graph: KnowledgeGraph) -> dict[str, Any] | None:
        """Returns the published settings and model arguments, if there are any."""
        return None

    def inapplicable(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        """Returns the names that a preset and a search must leave out, given the user's values."""
        return ()

    def search_space(self, start: Mapping[str, Any]) -> SearchSpace:
        """Returns what ``tune`` varies, around a preset's values."""
        space: SearchSpace = {"lr": (start["lr"] / 8, start["lr"] * 8)}
        if start.get("regularization"):
            space["regularization"] = (start["regularization"] / 10, start["regularization"] * 10)
        if dimension := start.get("hidden_channels"):
            space["hidden_channels"] = [max(1, dimension // 2), dimension, dimension * 2]
        return space

    def extra_floats(self, values: Mapping[str, Any], graph: KnowledgeGraph, queries: int) -> float:
        """Returns how many floats a training step holds, beyond the embeddings and the scores."""
        return 0

    # What follows from those.

    def default_arguments(self) -> dict[str, Any]:
        """Returns the constructor's defaults."""
        parameters = constructor_parameters(self.model_class).values()
        return as_json({p.name: p.default for p in parameters if _has_plain_default(p)})

    def names(self) -> list[str]:
        """Returns the settings and the model arguments."""
        return [*SETTING_TYPES, *constructor_parameters(self.model_class)]

    def values(
        self, graph: KnowledgeGraph, preset: str, device: torch.device, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Returns a preset's settings and model arguments, with the ``given`` ones in force."""
        if preset not in PRESETS:
            raise ValueError(f"Unknown preset {preset!r}: use {', '.join(PRESETS)}.")
        values = (
            self.paper(graph) if preset == "paper" else self.preset(graph, preset == "best", device)
        )
        if values is None:
            raise ValueError(f"{self.name} has no paper preset. Use default or best.")
        # A subclass need not take all of its parent's arguments.
        usable = set(self.names()) - set(self.inapplicable(given))
        values = {name: value for name, value in values.items() if name in usable}
        if given.get("loss", "softmax") != "softmax" and values.get("negatives") is None:
            values["negatives"] = OWN_NEGATIVES
        return values | dict(given)

    def plan(self, values: Mapping[str, Any], preset: str, graph: KnowledgeGraph) -> Plan:
        """Checks flat values, sorts them into a plan, and notes where it departs from the paper."""
        check_names(values, self.names())
        values = as_json(values)
        settings = {name: value for name, value in values.items() if name in SETTING_TYPES}
        epochs = Settings.from_flat(settings).epochs
        settings.setdefault("validate_every", max(1, epochs // 10))

        arguments = {name: value for name, value in values.items() if name not in SETTING_TYPES}
        parameters = constructor_parameters(self.model_class)
        for name, value in arguments.items():
            _check_argument(parameters[name], value)
        plan = Plan(self.name, arguments, Settings.from_flat(settings), preset)
        plan.departures = self._departures(plan, graph)
        return plan

    def plan_for_instance(
        self,
        values: Mapping[str, Any],
        arguments: Mapping[str, Any],
        preset: str,
        graph: KnowledgeGraph,
    ) -> Plan:
        """Takes only the settings from ``values``, since the model has its ``arguments``."""
        plan = self.plan(
            {name: values[name] for name in values if name in SETTING_TYPES}, preset, graph
        )
        taken = constructor_parameters(self.model_class)
        plan.arguments = as_json({name: arguments[name] for name in arguments if name in taken})
        plan.departures = self._departures(plan, graph)
        # An argument left at its default was not a choice against the recipe.
        defaults = self.default_arguments()
        unset = [name for name, own in plan.arguments.items() if (name, own) in defaults.items()]
        wanted = as_json(values).items()
        plan.lacking = {name: x for name, x in wanted if name in unset and x != defaults[name]}
        return plan

    def _departures(self, plan: Plan, graph: KnowledgeGraph) -> list[str]:
        paper = self.paper(graph)
        if paper is None:
            return []
        published = self.default_arguments() | Settings().flat() | paper
        lines = []
        for name, value in plan.flat().items():
            if name in published and name not in self.incidental and value != published[name]:
                kind = "equation" if name in self.equation_arguments else "recipe"
                lines.append(f"{kind}: {name}={value} (paper: {published[name]})")
        return sorted(lines)

    def build(
        self,
        graph: KnowledgeGraph,
        arguments: Mapping[str, Any],
        weights: Mapping[str, Tensor] | None = None,
        seed: int = 0,
    ) -> KGEModel:
        """Constructs the model from a seed. With ``weights``, it is about to load them."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._construct(graph, arguments, weights)

    def _construct(
        self,
        graph: KnowledgeGraph,
        arguments: Mapping[str, Any],
        weights: Mapping[str, Tensor] | None,
    ) -> KGEModel:
        cls = self.model_class
        try:
            if not issubclass(cls, Scorer):
                return cls(graph.num_nodes, graph.num_relations, **arguments)
            if weights is None:
                return cls.from_graph(graph, **arguments)
            return cls.for_weights(graph, weights, **arguments)
        except TypeError as error:
            raise ValueError(f"{self.name} cannot be built from {arguments}: {error}") from error


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, bool | int | float | str | tuple | list | None)


def _check_argument(parameter: inspect.Parameter, value: Any) -> None:
    name, annotation = parameter.name, parameter.annotation
    if annotation is parameter.empty and isinstance(parameter.default, bool):
        annotation = bool  # Any text would count as true.
    check_type(name, value, annotation)
    if name == "hidden_channels" and not (isinstance(value, int) and value > 0):
        raise ValueError(f"hidden_channels must be a whole number above 0, not {value!r}.")
    if name.endswith("dropout") and isinstance(value, int | float) and not 0 <= value < 1:
        raise ValueError(f"{name} must be a number from 0 to below 1, not {value!r}.")
