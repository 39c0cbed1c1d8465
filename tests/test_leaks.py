"""A training query's context holds only what would be there without its triple."""

import os
import random
from importlib.util import find_spec

import pytest
import torch
from conftest import TINY_RIQ, make_graph
from torch.testing import assert_close

from pyg_kge import PathNet, Paths, RiQKGC, evaluate, fit
from pyg_kge.data.adjacency import choose_hiding
from pyg_kge.data.triples import with_inverses

R = 3
pytestmark = pytest.mark.usefixtures("either_branch")
needs_sparse = pytest.mark.skipif(
    not (find_spec("torch_sparse") or os.environ.get("CI")), reason="no torch-sparse"
)
both_samplers = pytest.mark.parametrize(
    "sampler", ["powers", pytest.param("neighbor_loader", marks=needs_sparse)]
)
both_directions = pytest.mark.parametrize("query", [(0, 0, 1), (1, R, 0)], ids=["tail", "head"])


def edges(triples):
    head, rel, tail = torch.tensor(triples).T
    return torch.stack([head, tail]), rel


def riq(triples, sampler, nodes=12, **options):
    options = (
        TINY_RIQ | {"num_neighbors": 8, "hop_sizes": [30, 60, 90], "sampler": sampler} | options
    )
    return RiQKGC(nodes, R, 16, *edges(triples), **options).eval()


def context(model, query, training=True):
    """Returns the first hop's (relation, entity) list, and the sets of hops 2 to 4."""
    source, rel, target = torch.tensor(query)[:, None]
    tables, target = model.neighborhoods, target if training else None
    edge, live = tables.first_hop(source, rel, target, model.num_neighbors)
    first = list(
        zip(
            tables.adjacency.rel[edge[live]].tolist(),
            tables.adjacency.neighbor[edge[live]].tolist(),
        )
    )
    hops = zip(*(x[0].split(tables.hop_sizes) for x in tables.far_hops(source, rel, target)))
    return first, *(set(entity[live].tolist()) for entity, live in hops)


def random_triples(seed, nodes, count):
    chance = random.Random(seed)
    return sorted(
        {
            (chance.randrange(nodes), chance.randrange(R), chance.randrange(nodes))
            for _ in range(count)
        }
    )


def directions(triple):
    return torch.stack(with_inverses(*torch.tensor(triple)[:, None], R), 1).tolist()


@both_samplers
@both_directions
def test_nothing_beyond_a_bridge_is_seen(sampler, query):
    model = riq(
        [(0, 0, 1), (0, 1, 2), (2, 1, 4), (4, 1, 6), (1, 1, 3), (3, 1, 5), (5, 1, 7)], sampler
    )
    beyond = list(range(query[2], 8, 2))
    first, *hops = context(model, query)
    assert all(hops) and not ({entity for _, entity in first}.union(*hops) & set(beyond))
    assert set().union(*context(model, query, training=False)[1:]) & set(beyond)
    model.encode(*torch.tensor(query)[:, None]).vector.square().sum().backward()
    assert model.node_emb.weight.grad[beyond].abs().max() == 0


@both_samplers
@both_directions
@pytest.mark.parametrize("hop", [2, 3, 4])
def test_the_target_stays_where_a_cycle_reaches_it(sampler, query, hop):
    ring = list(range(hop + 1))
    model = riq([(a, 0, b) for a, b in zip(ring, ring[1:] + ring[:1])], sampler)
    hops = context(model, query)[1:]
    assert [query[2] in one for one in hops[: hop - 1]] == [False] * (hop - 2) + [True]


@both_samplers
@pytest.mark.parametrize("rel", [0, R])
def test_both_entries_of_a_self_loop_go_and_other_answers_stay(sampler, rel):
    model = riq([(0, 0, 0), (0, 1, 0), (0, 0, 1), (2, 0, 0)], sampler)
    assert sorted(context(model, (0, rel, 0))[0]) == [(0, 1), (1, 0), (R, 2), (R + 1, 0)]


@both_samplers
@pytest.mark.parametrize("hide_pairs", [False, True])
def test_a_full_list_shows_no_hole(sampler, hide_pairs):
    triples = [(0, 0, tail) for tail in range(1, 12)] + [(0, 1, 1), (1, 2, 0)]
    model = riq(triples, sampler, num_neighbors=4, hide_pairs=hide_pairs)
    for tail in range(1, 12):
        rest = [t for t in triples if t != (0, 0, tail) and not (hide_pairs and tail in t[::2])]
        first = context(model, (0, 0, tail))[0]
        assert (
            len(first) == 4
            and first == context(riq(rest, "powers", num_neighbors=4), (0, 0, tail), False)[0]
        )


@both_samplers
@pytest.mark.parametrize("hide_pairs", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_context_is_that_of_the_graph_without_the_triple(sampler, hide_pairs, seed):
    # Degrees stay within the loader's fan-out, so both samplers see every route.
    triples = []
    for triple in random_triples(seed, 8, 16) + [(0, 0, 1), (1, 1, 0)]:
        pairs = {frozenset(t[::2]) for t in [*triples, triple] if t[0] != t[2]}
        if triple not in triples and all(
            sum(end in pair for pair in pairs) <= 3 for end in triple[::2]
        ):
            triples.append(triple)
    model = riq(triples, sampler, hide_pairs=hide_pairs)
    for triple in triples:
        rest = [
            t
            for t in triples
            if t != triple and not (hide_pairs and set(t[::2]) == set(triple[::2]))
        ]
        without = riq(rest, "powers")
        for query in directions(triple):
            assert context(model, query) == context(without, query, training=False)


@pytest.mark.parametrize("hide_pairs", [False, True])
@pytest.mark.parametrize("max_fan_out", [2, 100])
def test_paths_score_as_in_the_graph_without_the_triple(hide_pairs, max_fan_out):
    triples = random_triples(0, 8, 45)
    options = {"max_length": 3, "max_fan_out": max_fan_out}
    model = Paths(8, R, *edges(triples), hide_pairs=hide_pairs, **options)
    model.weight.data.normal_()
    # Hiding a pair's other edges is about paths: they still count towards popularity.
    model.prior.data.normal_(std=float(not hide_pairs))
    for triple in triples:
        rest = [
            t
            for t in triples
            if t != triple and not (hide_pairs and set(t[::2]) == set(triple[::2]))
        ]
        without = Paths(8, R, *edges(rest), rules=model.rules, **options)
        without.weight, without.prior = model.weight, model.prior
        for source, rel, target in torch.tensor(directions(triple))[..., None]:
            scores = model.score(model.encode(source, rel, target))
            assert_close(scores, without.score(without.encode(source, rel)))
    assert scores.std() > 0


def network(triples, nodes, **options):
    """Its budget is so small that a hidden edge would crowd another out."""
    torch.manual_seed(0)
    model = PathNet(nodes, R, 8, *edges(triples), 3, 3, 7, popularity_prior=True, **options)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    return model


def assert_scores_as_without(model, without, triple):
    every = torch.arange(model.num_nodes)
    for source, rel, target in torch.tensor(directions(triple))[..., None]:
        wanted = without.score(without.encode(source, rel))
        for candidates in (slice(None), every[None]):
            assert_close(model.score(model.encode(source, rel, target), candidates), wanted)


@pytest.mark.parametrize("hide_pairs", [False, True])
def test_the_network_scores_as_in_the_graph_without_the_triple(hide_pairs):
    triples = random_triples(0, 8, 40)
    assert any(head == tail for head, _, tail in triples)
    model = network(triples, 8, hide_pairs=hide_pairs)
    for triple in triples:
        rest = [
            t
            for t in triples
            if t != triple and not (hide_pairs and set(t[::2]) == set(triple[::2]))
        ]
        assert_scores_as_without(model, network(rest, 8), triple)
    with pytest.raises(AssertionError):
        assert_scores_as_without(model, model, triples[1])


def with_twins(triples):
    """Relation 0 becomes symmetric, and relation 2 the inverse of relation 1."""
    stated = [(h, r, t) for h, r, t in triples if r < 2]
    return sorted({*stated, *((t, 2 * r, h) for h, r, t in stated)})


@pytest.mark.parametrize("seed", range(3))
def test_a_twin_is_hidden_with_its_triple(seed):
    triples = with_twins(random_triples(seed, 9, 20))
    riq_kgc = riq(triples, "powers", num_neighbors=20, hop_sizes=[90, 200, 400], hide_twins=True)
    paths = Paths(9, R, *edges(triples), max_length=3, hide_twins=True)
    paths.weight.data.normal_()
    for h, r, t in triples:
        rest = [one for one in triples if one not in ((h, r, t), (t, -r % R, h))]
        riq_without = riq(rest, "powers", num_neighbors=20, hop_sizes=[90, 200, 400])
        paths_without = Paths(9, R, *edges(rest), max_length=3, rules=paths.rules)
        paths_without.weight = paths.weight
        assert_scores_as_without(network(triples, 9, hide_twins=True), network(rest, 9), (h, r, t))
        for query in directions((h, r, t)):
            assert context(riq_kgc, query) == context(riq_without, query, training=False)
            source, rel, target = torch.tensor(query)[:, None]
            wanted = paths_without.score(paths_without.encode(source, rel))
            assert_close(paths.score(paths.encode(source, rel, target)), wanted)


def test_a_training_step_gives_no_gradient_beyond_a_bridge():
    """In training mode, where a GPU's branch has unused slots that must stay unseen."""
    triples = [(0, 0, 1), (0, 1, 2), (2, 1, 4), (1, 1, 3), (3, 1, 5)]
    model = riq(triples, "powers", source_noise=[0.5, 0, 0]).train()
    for query, beyond in (((0, 0, 1), [1, 3, 5]), ((1, R, 0), [0, 2, 4])):
        model.zero_grad()
        model.encode(*torch.tensor([query] * 8).T).vector.square().sum().backward()
        moved = model.node_emb.weight.grad.abs().sum(1) > 0
        assert moved[query[0]] and not moved[beyond].any()


@both_samplers
def test_a_query_scores_the_same_alone_and_in_any_batch(sampler):
    model = riq(random_triples(1, 10, 30), sampler)  # Entities 10 and 11 have no neighbours.
    head, rel = torch.arange(12), torch.arange(12) % (2 * R)
    together = model.score(model.encode(head, rel))
    assert together.isfinite().all()
    for i in range(12):
        assert_close(model(head[i], rel[i], torch.arange(12)), together[i])
        assert_close(model(head[i], rel[i], torch.tensor(3)), together[i, 3])


@both_samplers
def test_padding_changes_nothing(sampler):
    triples = [(0, 0, 1), (1, 1, 2), (2, 0, 3), (3, 2, 0)]
    narrow, wide = (
        riq(triples, sampler, num_neighbors=2, hop_sizes=[4, 4, 4]),
        riq(triples, sampler),
    )
    wide.load_state_dict(dict(narrow.named_parameters()), strict=False)
    head = torch.arange(6)
    assert_close(narrow.encode(head, head).vector, wide.encode(head, head).vector)


@pytest.mark.parametrize("name", ["riq-kgc", "paths", "pathnet"])
def test_held_out_triples_do_not_reach_the_model(name):
    triples = random_triples(2, 12, 60)
    graphs = [
        make_graph(12, R, train=triples[:40], valid=held, test=held)
        for held in (triples[40:50], triples[50:])
    ]
    options = TINY_RIQ | {"hidden_channels": 16} if name == "riq-kgc" else {}
    first, second = (fit(name, graph, epochs=1, **options).model.state_dict() for graph in graphs)
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("cls", [PathNet, Paths, RiQKGC])
def test_a_model_built_on_held_out_edges_is_refused(cls):
    triples = random_triples(2, 12, 60)
    graph, (edge_index, edge_type) = (
        make_graph(12, R, train=triples[:40], test=triples[40:]),
        edges(triples),
    )
    model = cls(12, R, edge_index=edge_index, edge_type=edge_type)
    for use in (evaluate, fit):
        with pytest.raises(ValueError, match="held-out triples"):
            use(model, graph)


@pytest.mark.parametrize("valid_is_doubled", [False, True])
def test_fit_hides_pairs_only_where_validation_lacks_them(valid_is_doubled):
    # Too few pairs share both relations for those to be twins.
    train = [(2 * i, rel, 2 * i + 1) for i in range(20) for rel in (0, 1) if rel or i % 3]
    graph = make_graph(
        41, R, train=train, valid=[(2 * i, 2, 2 * i + 2 - valid_is_doubled) for i in range(20)]
    )
    assert choose_hiding(graph)["hide_pairs"] != valid_is_doubled
    for model in ("paths", Paths(41, R, *edges(train))):
        assert bool(fit(model, graph, epochs=1).model.adjacency.hide_pairs) != valid_is_doubled
