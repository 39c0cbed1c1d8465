"""No split leaks a fact, and no metric hides what makes it easy."""

import random

import pandas as pd
import pytest
import torch
from conftest import INPUTS, ROLES, facts, make_graph, small
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

from pyg_kge import KnowledgeGraph, evaluate, fit, inspect

NODES = 150
TWINS = {
    "symmetric": lambda h, t: [(h, "r", t), (t, "r", h)],
    "inverse": lambda h, t: [(h, "r", t), (t, "s", h)],
    "duplicate": lambda h, t: [(h, "r", t), (h, "s", t)],
    "all three": lambda h, t: [(h, "r", t), (t, "r", h), (h, "s", t), (t, "s", h)],
}


def random_pairs(seed, count=600):
    chance = random.Random(seed)
    return sorted({tuple(sorted(chance.sample(range(NODES), 2))) for _ in range(count)})


def scrambled_pairs(seed):
    """Neither end tells which it is, so there is nothing to learn."""
    chance = random.Random(seed)
    return [chance.sample([f"e{a}", f"e{b}"], 2) for a, b in random_pairs(seed)]


def read(rows, **options):
    return KnowledgeGraph.read(pd.DataFrame(rows, columns=ROLES), **options)


def pairs_by_split(graph):
    return [
        {frozenset((h, t)) for h, _, t in facts(graph, split)}
        for split in ("train", "valid", "test")
    ]


def assert_no_pair_in_two_splits(graph):
    train, valid, test = pairs_by_split(graph)
    assert valid and test and not (train & valid or train & test or valid & test)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", TWINS)
def test_twins_are_held_out_together(kind, seed):
    rows = [row for pair in scrambled_pairs(seed) for row in TWINS[kind](*pair)]
    graph = read(rows, seed=seed)
    assert_no_pair_in_two_splits(graph)
    assert facts(graph) == set(rows) and abs(graph.test.num_edges - len(rows) / 10) < 5
    assert len(graph.train.edge_index.unique()) == graph.num_nodes


@pytest.mark.parametrize("name", ["cope", "complex", "riq-kgc", "paths", "blend"])
@pytest.mark.parametrize("kind", TWINS)
def test_no_model_beats_chance_where_there_is_nothing_to_learn(kind, name):
    graph = read([row for pair in scrambled_pairs(0) for row in TWINS[kind](*pair)])
    settings = (
        {"epochs": 3} if name in ("paths", "blend") else {**small(name), "epochs": 10, "lr": 0.03}
    )
    if name == "cope":  # Its regularisers would keep it from learning a leak in so few epochs.
        settings |= {"dropout": 0, "weight_decay": 0, "activation": "none", "hidden_channels": 64}
    chance = sum(1 / rank for rank in range(1, NODES + 1)) / NODES
    metrics = fit(name, graph, **settings).metrics
    # Each split has only 60 pairs, so both are needed to tell luck from a leak.
    assert (metrics["valid"]["mrr"] + metrics["test"]["mrr"]) / 2 < 2.5 * chance


def test_a_random_graph_listed_both_ways_is_near_chance():
    assert fit("paths", KnowledgeGraph.read(INPUTS / "twins.csv")).metrics["test"]["mrr"] < 0.1


def test_a_graph_model_does_not_learn_to_rely_on_the_twin():
    run = fit("paths", KnowledgeGraph.read(INPUTS / "twins.csv"), epochs=2)
    known = run.graph.frame(run.graph.triples("train"))[:20]
    terms = [term for row in run.score(known, explain=True)["evidence"] for term in row]
    assert terms and not any(len(path) == 1 for term in terms for path in term["paths"])


def test_given_splits_keep_their_twins_and_training_may_use_them(tmp_path):
    rows = [row for pair in scrambled_pairs(0) for row in TWINS["symmetric"](*pair)]
    random.Random(0).shuffle(rows)
    for name, part in (("train", rows[200:]), ("valid", rows[:100]), ("test", rows[100:200])):
        pd.DataFrame(part, columns=ROLES).to_csv(tmp_path / f"{name}.csv", index=False)
    graph = KnowledgeGraph.read(tmp_path)
    found = fit("paths", graph, epochs=3).metrics["test"]
    assert facts(graph, "test") == set(rows[100:200]) and found["mrr"] > 0.5
    assert found["subsets"]["no_shared_edge"]["mrr"] < 0.2


def test_a_partial_overlap_is_evidence_and_is_reported_apart(command, tmp_path):
    pairs = scrambled_pairs(1)
    rows = [(h, "r", t) for h, t in pairs] + [(h, "s", t) for h, t in pairs[::2]]
    graph = read(rows)
    train, _, test = pairs_by_split(graph)
    metrics = evaluate(fit("paths", graph).model, graph)
    unlinked = metrics.subsets["no_shared_edge"]
    assert train & test and metrics.mrr > 3 * unlinked.mrr
    assert len(unlinked.ranks) == 2 * sum(
        frozenset((h, t)) not in train for h, _, t in facts(graph, "test")
    )
    pd.DataFrame(rows, columns=ROLES).to_csv(tmp_path / "facts.csv", index=False)
    assert "test, ends share no edge" in command(
        "train", "facts.csv", "--model", "paths", "--epochs", 1
    )


def test_growing_holds_out_no_twin_of_a_trained_fact():
    pairs = scrambled_pairs(2)
    old = fit("distmult", read([(h, "r", t) for h, t in pairs]), epochs=1)
    both_ways = read([row for pair in pairs for row in TWINS["inverse"](*pair)], seed=1)
    grown = fit(graph=both_ways, start_from=old, epochs=1).graph
    assert not pairs_by_split(old.graph)[0] & set.union(*pairs_by_split(grown)[1:])


def test_a_file_without_twins_splits_as_it_always_has(drugs, example):
    # Recorded from release 0.1.1.
    assert [int(graph.keys(graph.triples("test")).sum()) for graph in (drugs, example)] == [
        403485,
        86167609,
    ]


@pytest.mark.parametrize("masks", ["none", "before", "after"])
def test_rev_edges_stay_with_their_edge(masks):
    data, edges = HeteroData(), torch.tensor(random_pairs(0)).T
    data["user"].num_nodes = data["item"].num_nodes = NODES
    data["user", "likes", "item"].edge_index = edges
    if masks != "before":
        data = ToUndirected()(data)
    if masks != "none":
        store, part = data["user", "likes", "item"], torch.arange(edges.size(1)) % 10
        store.train_mask, store.val_mask, store.test_mask = part > 1, part == 0, part == 1
    graph = KnowledgeGraph.from_pyg(ToUndirected()(data) if masks == "before" else data)
    assert_no_pair_in_two_splits(graph)
    if masks != "none":
        assert graph.test.num_edges == 2 * int(store.test_mask.sum())


def test_a_datasets_own_splits_are_kept(example):
    """Laid out as ``RelLinkPredDataset`` does."""
    train = example.train
    edge_index = torch.cat([train.edge_index, train.edge_index.flip(0)], 1)
    data = Data(
        edge_index=edge_index,
        edge_type=torch.cat([train.edge_type, train.edge_type + 10]),
        num_nodes=254,
    )
    for split in ("train", "valid", "test"):
        data[f"{split}_edge_index"] = getattr(example, split).edge_index
        data[f"{split}_edge_type"] = getattr(example, split).edge_type
    labels = {"entities": example.entities, "relations": example.relations}
    assert KnowledgeGraph.from_pyg(data).num_relations == 10
    assert KnowledgeGraph.from_pyg(data, **labels) == example


def test_summed_edge_types_are_refused():
    edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 3]])
    data = ToUndirected()(Data(edge_index=edges, edge_type=torch.tensor([1, 1, 0, 1]), num_nodes=4))
    with pytest.raises(ValueError, match="ToUndirected"):
        KnowledgeGraph.from_pyg(data)
    assert KnowledgeGraph.from_pyg(data, relations=["a", "b", "c"]).train.num_edges == 6


def test_a_candidate_list_leaves_out_the_queries_that_it_cannot_answer(cope_run, example):
    cities = sorted({tail for _, relation, tail in facts(example) if relation == "lives_in"})
    answerable = sum(
        (head in cities) + (tail in cities) for head, _, tail in facts(example, "test")
    )
    metrics = evaluate(cope_run.model, example, candidates=cities)
    assert len(metrics.ranks) == answerable
    assert metrics.caveats["answer_not_a_candidate"] == 274 - answerable
    assert f"{274 - answerable} of 274 queries are left out" in metrics.notes[0]


@pytest.fixture(scope="module")
def partly_trained():
    """Entities 8 and 9, and relation 2, occur only in the test split. Relation 1 never does."""
    train = [(i, i % 2, (i + 1) % 8) for i in range(8)]
    graph = make_graph(
        10, 3, train=train, valid=[(1, 0, 5)], test=[(0, 0, 4), (8, 0, 1), (9, 2, 3)]
    )
    return fit("distmult", graph, epochs=2, hidden_channels=4)


def test_a_relation_that_is_never_tested_is_named(partly_trained):
    assert any("no triple of 'r1'" in note for note in partly_trained.notes)
    assert any(
        "test split has no triple of 'r1'" in note
        for note in inspect(partly_trained.graph)["notes"]
    )


def test_the_mrr_without_unseen_entities_stands_beside_the_total(partly_trained):
    metrics = evaluate(partly_trained.model, partly_trained.graph)
    assert metrics.subsets["seen_entities"].ranks.tolist() == metrics.ranks[[0, 3]].tolist()
    assert "without unseen entities" in repr(metrics)


def test_what_was_never_trained_is_refused_or_marked(partly_trained):
    run = partly_trained
    for ask in (
        lambda: run.predict("e8", "r0"),
        lambda: run.predict(tail="e9", relation="r0"),
        lambda: run.predict("e0", "r2"),
        lambda: run.predict(relation="r2"),
        lambda: run.nearest("e8"),
    ):
        with pytest.raises(ValueError, match="no training fact"):
            ask()
    offered = [
        run.predict("e0", "r0", k=99),
        run.predict(relation="r0", k=99),
        run.nearest("e0", 99),
    ]
    assert not any(frame.isin(["e8", "e9"]).any(axis=None) for frame in offered)
    triples = [("e0", "r0", "e1"), ("e0", "r0", "e8"), ("e0", "r2", "e1")]
    assert run.score(triples)["untrained"].tolist() == [False, True, True]
    many = run.predict_many([("e0", "r0", None), ("e8", "r0", None)], k=1)
    assert many["untrained"].tolist() == [False, True]
