"""The models. Each is a PyG ``KGEModel``."""

from .base import Query, QueryModel
from .classic import ComplEx, DistMult, RotatE, TransE
from .coee import CoEE
from .cope import CoPE
from .objective import Objective

__all__ = ["CoEE", "CoPE", "ComplEx", "DistMult", "Objective", "Query", "QueryModel", "RotatE", "TransE"]
