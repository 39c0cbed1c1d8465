"""Enumerates the relation paths that leave an entity, grouped by rule and by where they end.

A rule is the number with the digits ``r, r1 + 1, r2 + 1, r3 + 1`` in base ``2R + 1``, where 0
means no step. A run is an entity's edges of one relation, sorted by neighbour.
"""

from typing import NamedTuple

import numpy as np

from .compiled import jit

# A query stops after this many steps, whatever the hubs around it.
MAX_STEPS = 2**19


class WalkGraph(NamedTuple):
    start: np.ndarray
    rel: np.ndarray
    neighbor: np.ndarray
    run_stop: np.ndarray  # For each edge, the end of its run.
    rules: np.ndarray  # Sorted. With none, every path counts and is reported by its rule's number.
    base: int
    max_length: int
    max_fan_out: int


class WalkQueries(NamedTuple):
    source: np.ndarray
    rel: np.ndarray
    only: np.ndarray  # Each query's one wanted end, or -1 for all of ``wanted``.
    wanted: np.ndarray  # Sorted entities.
    hidden_start: np.ndarray  # Query i hides ``hidden[hidden_start[i]:hidden_start[i + 1]]``.
    hidden: np.ndarray
    column: np.ndarray  # Each entity's column in the result, or -1 if it is not wanted.


@jit(inline="always")
def _lower_bound(values: np.ndarray, low: int, high: int, key: int) -> int:
    """Returns the position of the first of ``values[low:high]`` that is at least ``key``."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@jit(inline="always")
def _count_between(values: np.ndarray, start: int, stop: int, low: int, high: int) -> int:
    """Counts the ``values[start:stop]`` from ``low`` to below ``high``."""
    count = 0
    for k in range(start, stop):
        count += low <= values[k] < high
    return count


@jit(inline="always")
def _next_wanted(neighbor: np.ndarray, at: int, stop: int, only: int, wanted: np.ndarray) -> int:
    """Returns the first edge of a run from ``at`` that ends at a wanted entity, or ``stop``."""
    while at < stop:
        end = only
        if only < 0:
            place = _lower_bound(wanted, 0, len(wanted), neighbor[at])
            end = wanted[place] if place < len(wanted) else -1
        if end == neighbor[at]:
            return at
        if end < neighbor[at]:
            return stop
        at = _lower_bound(neighbor, at, stop, end)
    return stop


@jit()
def walk(
    graph: WalkGraph,
    queries: WalkQueries,
    first_query: int,
    found: np.ndarray,
    amounts: np.ndarray,
    trail: np.ndarray,
) -> tuple[int, int]:
    """Walks depth first from each source, until the outputs are nearly full.

    Args:
        found: Receives (query, rule, column) in its three rows.
        amounts: Receives the number of such paths, and a random walk's chance of taking one.
        trail: If it has rows, receives (entry of ``found``, edge, edge, edge) for each path.

    Returns:
        The first query not done, and the number of entries.
    """
    start, edge_rel, neighbor, run_stop, rules, base, max_length, max_fan_out = graph
    sources, rels, only, wanted, hidden_start, hidden, column = queries
    # The entries that end at one entity are chained, so that a rule's entry is found again.
    latest, earlier = np.full(len(column), -1, np.int32), np.empty(found.shape[1], np.int32)
    # For each depth: the next edge, and where its run and its entity's edges end.
    edge, run_end, node_end = np.zeros(3, np.int64), np.zeros(3, np.int64), np.zeros(3, np.int64)
    # For each depth: the digits so far, and the range of rules that begin with them.
    key, low, high = np.zeros(4, np.int64), np.zeros(4, np.int64), np.zeros(4, np.int64)
    # For each depth: the rule that ends here or -1, and whether a longer one goes on.
    exact, onward = np.zeros(3, np.int64), np.zeros(3, np.bool_)
    chance, digit = np.ones(4, np.float32), np.array([base * base, base, 1])
    size = num_paths = first_entry_of_run = 0
    at_hub = False

    for i in range(first_query, len(sources)):
        if size + MAX_STEPS > found.shape[1]:
            return i, size
        source, depth, steps = sources[i], 0, 0
        hidden_from, hidden_to = hidden_start[i], hidden_start[i + 1]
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
                if len(rules):
                    first = _lower_bound(rules, low[depth], high[depth], rule)
                    is_rule = first < high[depth] and rules[first] == rule
                    exact[depth] = first if is_rule else -1
                    if onward[depth]:
                        low[depth + 1] = first + is_rule
                        high[depth + 1] = _lower_bound(
                            rules, first, high[depth], rule + digit[depth]
                        )
                        onward[depth] = low[depth + 1] < high[depth + 1]
                # Hidden edges, and those back to the source, do not count: they would betray
                # the query's own.
                fan_out = stop - at
                if exact[depth] >= 0 or onward[depth]:
                    back = _lower_bound(neighbor, at, stop, source)
                    fan_out -= back < stop and neighbor[back] == source
                if depth == 0:
                    fan_out -= _count_between(hidden, hidden_from, hidden_to, at, stop)
                    first_entry_of_run = size
                    at_hub = fan_out > max_fan_out and (only[i] >= 0 or fan_out > len(wanted))
                if fan_out > max_fan_out:
                    onward[depth] = False
                    exact[depth] = exact[depth] if depth == 0 else -1
                if exact[depth] < 0 and not onward[depth]:
                    edge[depth] = stop
                    continue
                chance[depth + 1] = chance[depth] / max(fan_out, 1)

            if at_hub:  # It has a query for each edge, so no query may visit them all.
                at = edge[0] = _next_wanted(neighbor, at, run_end[0], only[i], wanted)
                if at == run_end[0]:
                    continue
            edge[depth] = at + 1
            steps += 1
            end = neighbor[at]
            if depth == 0:
                blocked = _count_between(hidden, hidden_from, hidden_to, at, at + 1) > 0
            else:  # A path visits no entity twice.
                blocked = end == neighbor[edge[0] - 1] or end == neighbor[edge[depth - 1] - 1]
            if blocked or end == source:
                continue

            if exact[depth] >= 0 and (end == only[i] if only[i] >= 0 else column[end] >= 0):
                entry = latest[end]
                while entry >= first_entry_of_run and found[1, entry] != exact[depth]:
                    entry = earlier[entry]
                if entry < first_entry_of_run:
                    entry, size = size, size + 1
                    earlier[entry], latest[end] = latest[end], entry
                    found[0, entry], found[1, entry], found[2, entry] = i, exact[depth], column[end]
                    amounts[0, entry] = amounts[1, entry] = 0
                amounts[0, entry] += 1
                amounts[1, entry] += chance[depth + 1]
                if num_paths < len(trail):
                    trail[num_paths, 0] = entry
                    for level in range(3):
                        trail[num_paths, level + 1] = edge[level] - 1 if level <= depth else -1
                    num_paths += 1

            if onward[depth]:
                depth += 1
                edge[depth], run_end[depth], node_end[depth] = (
                    start[end],
                    start[end],
                    start[end + 1],
                )
    return len(sources), size
