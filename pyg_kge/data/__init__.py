"""Graphs: reading, splitting, inspecting, named datasets and neighbourhood tables."""

from . import datasets
from .graph import KnowledgeGraph
from .inspection import inspect

__all__ = ["KnowledgeGraph", "datasets", "inspect"]
