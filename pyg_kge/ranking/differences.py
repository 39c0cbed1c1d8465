"""Whether one model's MRR really differs from another's."""

import math
from collections.abc import Sequence

import numpy as np

from .metrics import Metrics


def paired_difference(own: Sequence[Metrics], other: Sequence[Metrics]) -> dict[str, float]:
    """Takes each seed's metrics on the same queries. Returns own less other, with a 95% interval.

    Chance enters by the choice of held-out triples, which the two models share, and by the seeds.
    """
    from scipy.special import stdtrit

    by_seed = [np.stack([1 / one.ranks.numpy() for one in seeds]) for seeds in (own, other)]
    by_query = by_seed[0].mean(0) - by_seed[1].mean(0)
    difference, pair = float(by_query.mean()), own[0].pair_numbers()
    residuals = np.bincount(pair, by_query - difference)

    # Each source of chance has a variance, and its degrees of freedom.
    sources = [(np.square(residuals).sum() / len(by_query) ** 2, max(1, len(residuals) - 1))]
    for seeds in by_seed:
        if len(seeds) > 1 and by_query.any():
            sources.append((seeds.mean(1).var(ddof=1) / len(seeds), len(seeds) - 1))
    margin, variance = 0.0, sum(part for part, _ in sources)
    if variance:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in sources)  # Welch's.
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    low, high = difference - margin, difference + margin
    return {"difference": difference, "difference_low": low, "difference_high": high}
