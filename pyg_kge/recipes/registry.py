"""Finds a model's recipe, from its name, its class or an instance."""

from typing import TypeAlias, TypeVar

from torch_geometric.nn import kge

from .. import nn
from .base import Recipe
from .classic import ComplExRecipe, DistMultRecipe, RotatERecipe, TransERecipe
from .cope import CoEERecipe, CoPERecipe
from .pathnet import PathNetRecipe
from .paths import PathsRecipe
from .riq_kgc import RiQKGCRecipe

ModelSpec: TypeAlias = str | type[kge.KGEModel] | kge.KGEModel
M = TypeVar("M")
# A blend is made of runs, and has no recipe.
BLEND = "blend"
# Begins the name of a class that is not registered. Nothing of it is imported to load a run.
CUSTOM = "custom:"

BUILT_IN = [
    CoPERecipe("cope", nn.CoPE),
    CoEERecipe("coee", nn.CoEE),
    RiQKGCRecipe("riq-kgc", nn.RiQKGC),
    TransERecipe("transe", nn.TransE),
    DistMultRecipe("distmult", nn.DistMult),
    ComplExRecipe("complex", nn.ComplEx),
    RotatERecipe("rotate", nn.RotatE),
    PathsRecipe("paths", nn.Paths),
    PathNetRecipe("pathnet", nn.PathNet),
]
_FROM_PYG = [
    TransERecipe("pyg-transe", kge.TransE),
    DistMultRecipe("pyg-distmult", kge.DistMult),
    ComplExRecipe("pyg-complex", kge.ComplEx),
    RotatERecipe("pyg-rotate", kge.RotatE),
]
RECIPES = {recipe.name: recipe for recipe in BUILT_IN + _FROM_PYG}


def register(recipe: Recipe) -> None:
    """Makes a model known by name to ``fit``, ``tune`` and ``load``, in this process.

    Args:
        recipe: Holds the name and the class. It replaces an earlier recipe of yours of that name.

    Example:
        >>> class Mine(CoPE):
        ...     pass
        >>> recipes.register(recipes.Recipe("mine", Mine))
        >>> run = fit("mine", datasets.load("example"), epochs=2)
    """
    taken = [BLEND] + [built_in.name for built_in in BUILT_IN + _FROM_PYG]
    if recipe.name in taken or recipe.name.startswith(CUSTOM):
        raise ValueError(f"The name {recipe.name!r} is taken. Choose another.")
    RECIPES[recipe.name] = recipe


def _plain(name: str) -> str:
    return name.casefold().replace("-", "").replace("_", "")


def usual_name(model: M) -> M | str:
    """Spells a model's name as its recipe does: ``"RiQ_KGC"`` is ``"riq-kgc"``."""
    if not isinstance(model, str) or model in RECIPES:
        return model
    return next((name for name in (*RECIPES, BLEND) if _plain(name) == _plain(model)), model)


def recipe_for(model: ModelSpec) -> Recipe:
    """A class that is not registered has its nearest registered ancestor's recipe."""
    model = usual_name(model)
    if isinstance(model, str):
        if model not in RECIPES:
            names = ", ".join(name for name, recipe in RECIPES.items() if recipe not in _FROM_PYG)
            raise ValueError(f"Unknown model {model!r}: use {names} or {BLEND}.")
        return RECIPES[model]
    cls = model if isinstance(model, type) else type(model)
    if not issubclass(cls, kge.KGEModel):
        raise TypeError(f"Expected a model's name, or a KGEModel or its class, not {cls.__name__}.")
    by_class = {recipe.model_class: recipe for recipe in reversed(RECIPES.values())}
    if cls in by_class:
        return by_class[cls]
    inherited = next(
        (type(by_class[parent]) for parent in cls.__mro__ if parent in by_class), Recipe
    )
    return inherited(CUSTOM + cls.__qualname__, cls)
