"""The models. Each is a PyG ``KGEModel``."""

from .base import Query, QueryModel
from .blend import Blend
from .classic import ComplEx, DistMult, RotatE, TransE
from .coee import CoEE
from .cope import CoPE
from .objective import Objective
from .paths import Paths
from .riq_kgc import RiQKGC

__all__ = [
    "Blend",
    "CoEE",
    "CoPE",
    "ComplEx",
    "DistMult",
    "Objective",
    "Paths",
    "Query",
    "QueryModel",
    "RiQKGC",
    "RotatE",
    "TransE",
]
