"""Enumerates the relation paths that leave an entity, grouped by rule and by where they end."""

import numpy as np

from . import jit

# A query stops after this many steps, whatever the hubs around it.
MAX_STEPS = 2**19


@jit(inline="always")
def _narrow(rules: np.ndarray, low: int, high: int, key: int) -> int:
    """Returns the place of the first rule in ``[low, high)`` that is at least ``key``."""
    while low < high:
        middle = (low + high) >> 1
        if rules[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@jit()
def walk(
    start: np.ndarray,
    edge_rel: np.ndarray,
    neighbor: np.ndarray,
    run_stop: np.ndarray,
    rules: np.ndarray,
    base: int,
    max_length: int,
    max_fan_out: int,
    sources: np.ndarray,
    rels: np.ndarray,
    only: np.ndarray,
    hidden: np.ndarray,
    column: np.ndarray,
    found: np.ndarray,
    amounts: np.ndarray,
    trail: np.ndarray,
) -> tuple[int, int, int]:
    """Walks depth first from each source, until the outputs are nearly full.

    A rule is the number with the digits ``r, r1 + 1, r2 + 1, r3 + 1`` in ``base``; 0 means no step.
    With no ``rules``, every path counts and is reported by that number, not by its place in ``rules``.

    Args:
        run_stop: For each edge, the end of its entity's run of edges with that relation.
        only: For each query, the one end wanted, or -1 for every entity with a ``column``.
        hidden: For each query, one flag for each of its source's edges.
        found: Receives (query, rule, column) in its three rows.
        amounts: Receives the number of such paths, and a random walk's chance of taking one.
        trail: If it has rows, receives (entry of ``found``, edge, edge, edge) for each path.

    Returns the number of queries done, of entries and of trail rows.
    """
    latest, earlier = np.full(len(column), -1, np.int32), np.empty(found.shape[1], np.int32)
    edge, run_end, node_end = np.zeros(3, np.int64), np.zeros(3, np.int64), np.zeros(3, np.int64)
    key, low, high = np.zeros(4, np.int64), np.zeros(4, np.int64), np.zeros(4, np.int64)
    chance, exact, onward = np.ones(4, np.float32), np.zeros(3, np.int64), np.zeros(3, np.bool_)
    digit = np.array([base * base, base, 1])
    size = paths = flags = group = 0
    for i in range(len(sources)):
        if size + MAX_STEPS > found.shape[1]:
            return i, size, paths
        source, depth, steps = sources[i], 0, 0
        flag = flags - start[source]
        flags += start[source + 1] - start[source]
        key[0], high[0] = rels[i] * base**3, len(rules)
        edge[0], run_end[0], node_end[0] = start[source], start[source], start[source + 1]
        while depth >= 0 and steps < MAX_STEPS:
            at = edge[depth]
            if at == node_end[depth]:
                depth -= 1
                continue
            if at == run_end[depth]:  # A new relation: see whether any rule goes this way.
                stop = run_end[depth] = run_stop[at]
                rule = key[depth + 1] = key[depth] + (edge_rel[at] + 1) * digit[depth]
                exact[depth], onward[depth] = rule, depth + 1 < max_length
                if depth == 0:
                    group = size
                if len(rules):
                    first = _narrow(rules, low[depth], high[depth], rule)
                    is_rule = first < high[depth] and rules[first] == rule
                    exact[depth] = first if is_rule else -1
                    if onward[depth]:
                        low[depth + 1] = first + is_rule
                        high[depth + 1] = _narrow(rules, first, high[depth], rule + digit[depth])
                        onward[depth] = low[depth + 1] < high[depth + 1]
                # Edges back to the source and hidden ones are not counted, so no size betrays the query's own.
                fan_out = stop - at
                if (exact[depth] >= 0 or onward[depth]) and (depth == 0 or fan_out <= max_fan_out + 1):
                    for other in range(at, stop):
                        fan_out -= neighbor[other] == source or (depth == 0 and hidden[flag + other])
                if fan_out > max_fan_out:
                    onward[depth] = False
                    exact[depth] = exact[depth] if depth == 0 else -1
                if exact[depth] < 0 and not onward[depth]:
                    edge[depth] = stop
                    continue
                chance[depth + 1] = chance[depth] / max(fan_out, 1)

            edge[depth] = at + 1
            steps += 1
            end = neighbor[at]
            if end == source or (
                hidden[flag + at]
                if depth == 0
                else end == neighbor[edge[0] - 1] or end == neighbor[edge[depth - 1] - 1]
            ):
                continue
            if exact[depth] >= 0 and (end == only[i] if only[i] >= 0 else column[end] >= 0):
                entry = latest[end]
                while entry >= group and found[1, entry] != exact[depth]:
                    entry = earlier[entry]
                if entry < group:
                    entry, size = size, size + 1
                    earlier[entry], latest[end] = latest[end], entry
                    found[0, entry], found[1, entry], found[2, entry] = i, exact[depth], column[end]
                    amounts[0, entry] = amounts[1, entry] = 0
                amounts[0, entry] += 1
                amounts[1, entry] += chance[depth + 1]
                if paths < len(trail):
                    trail[paths, 0] = entry
                    for level in range(3):
                        trail[paths, level + 1] = edge[level] - 1 if level <= depth else -1
                    paths += 1
            if onward[depth]:
                depth += 1
                edge[depth], run_end[depth], node_end[depth] = start[end], start[end], start[end + 1]
    return len(sources), size, paths
