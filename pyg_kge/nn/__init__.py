"""The models. Each is a PyG ``KGEModel``."""

from .base import QueryModel, Scorer, inner, rows
from .blend import Blend
from .classic import ComplEx, DistMult, RotatE, TransE
from .coee import CoEE
from .cope import CoPE
from .objective import Objective
from .pathnet import PathNet
from .paths import Paths
from .query import Query
from .riq_kgc import RiQKGC

__all__ = [
    "Blend",
    "CoEE",
    "CoPE",
    "ComplEx",
    "DistMult",
    "Objective",
    "PathNet",
    "Paths",
    "Query",
    "QueryModel",
    "RiQKGC",
    "RotatE",
    "Scorer",
    "TransE",
    "inner",
    "rows",
]
