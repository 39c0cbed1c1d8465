"""What each entity is the head or the tail of."""

import numpy as np
from scipy import sparse

from .triples import Triples, with_inverses

# No role is ruled out: this much of a triple is spread over them as the whole graph's are.
_ANY_ROLE = 1e-6


def _row_fractions(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(matrix.sum(1), 1e-30)) @ matrix


class Roles:
    """``counts [N, 2R]``: role ``r`` is the head of that relation, and ``r + R`` its tail."""

    def __init__(self, triples: Triples, num_nodes: int, num_relations: int) -> None:
        entity, role, _ = (index.numpy() for index in with_inverses(*triples, num_relations))
        ones, shape = np.ones(len(role), np.float32), (num_nodes, 2 * num_relations)
        self.counts = sparse.csr_array((ones, (entity, role)), shape)
        self._usual = self.counts.sum(0) / len(role)
        self._fractions = _row_fractions(self.counts)
        self._go_together = _row_fractions(self._fractions.T @ self._fractions)

    def expected(self, entities: np.ndarray) -> np.ndarray:
        """Returns the entities' counts, with one more triple in the roles that go with their own.

        So a person with no known home is still far likelier to have one than to have a capital.
        """
        likely = self._fractions[entities] @ self._go_together
        return (self.counts[entities] + likely).toarray() + _ANY_ROLE * self._usual
