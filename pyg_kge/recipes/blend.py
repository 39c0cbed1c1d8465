"""What ``fit`` trains for a blend."""

from ..data import KnowledgeGraph
from .scaling import has_few_facts

PARTS_BEFORE_FORMAT_3 = ["cope", "complex", "paths"]


def blend_parts(graph: KnowledgeGraph) -> list[str]:
    """Beside the network, a second embedding model adds nothing. ``paths`` is there to explain."""
    return ["cope" if has_few_facts(graph) else "complex", "paths", "pathnet"]
