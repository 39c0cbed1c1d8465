import numpy as np
import pytest
import torch
from conftest import make_graph
from torch_geometric.nn import kge

from pyg_kge import CoEE, CoPE, KnowledgeGraph, evaluate, fit


class Table(kge.KGEModel):
    """Looks its scores up in ``[N, R, N]``."""

    def __init__(self, scores):
        super().__init__(len(scores), scores.size(1), 1)
        self.scores = scores

    def forward(self, head_index, rel_type, tail_index):
        return self.scores[head_index, rel_type, tail_index]


def brute_force(scores, graph, filtered, candidates=None):
    known, ranks = set(zip(*(x.tolist() for x in graph.triples()))) if filtered else set(), []
    for side in (2, 0):
        for triple in zip(*(x.tolist() for x in graph.triples("test"))):
            pool = candidates(triple[1], side) if candidates else range(graph.num_nodes)
            if triple[side] not in pool:
                continue
            rivals = [
                (*triple[:side], other, *triple[side + 1 :])
                for other in pool
                if other != triple[side]
            ]
            rivals = np.array([scores[rival] for rival in rivals if rival not in known])
            ranks.append(1 + (rivals > scores[triple]).sum() + (rivals == scores[triple]).sum() / 2)
    return ranks


@pytest.mark.parametrize("levels", [4, 10_000])
def test_ranks_equal_pykeens(umls, levels):
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import Model
    from pykeen.triples import KGInfo

    scores = torch.randint(levels, (umls.num_nodes, umls.num_relations, umls.num_nodes)).float()

    class Theirs(Model):
        score_hrt = score_r = collect_regularization_term = _reset_parameters_ = _get_entity_len = (
            lambda self: None
        )

        def score_t(self, hr_batch, **_):
            return scores[hr_batch[:, 0], hr_batch[:, 1]]

        def score_h(self, rt_batch, **_):
            return scores[:, rt_batch[:, 0], rt_batch[:, 1]].T

    model = Theirs(triples_factory=KGInfo(umls.num_nodes, umls.num_relations, False))
    model.register_buffer("anchor", torch.zeros(1))
    train, valid, test = (
        torch.stack(umls.triples(split), 1) for split in ("train", "valid", "test")
    )
    evaluator = RankBasedEvaluator(clear_on_finalize=False)
    result = evaluator.evaluate(
        model, test, batch_size=256, additional_filter_triples=[train, valid], use_tqdm=False
    )
    ours = evaluate(Table(scores), umls)
    assert (
        ours.ranks.tolist()
        == np.concatenate(
            evaluator.ranks["tail", "realistic"] + evaluator.ranks["head", "realistic"]
        ).tolist()
    )
    assert ours.mrr == pytest.approx(result.get_metric("mrr"))
    assert ours.hits[3] == pytest.approx(result.get_metric("hits@3"))
    assert ours.by_side["head"].mean_rank == pytest.approx(
        result.get_metric("head.realistic.mean_rank")
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("sizes", [{}, {"batch_size": 7, "chunk_size": 60}])
@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize(
    "candidates", [None, "seen", torch.arange(0, 254, 3)], ids=["all", "seen", "listed"]
)
def test_ranks_equal_a_brute_force_count(example, dtype, sizes, filtered, candidates):
    scores, train = torch.randint(20, (254, 10, 254)).to(dtype), example.triples("train")

    def pool(rel, side):
        return (
            set(train[side][train[1] == rel].tolist())
            if isinstance(candidates, str)
            else candidates.tolist()
        )

    ours = evaluate(Table(scores), example, filtered=filtered, candidates=candidates, **sizes)
    assert ours.ranks.tolist() == brute_force(
        scores.numpy(), example, filtered, None if candidates is None else pool
    )
    assert ours.protocol["filtered"] == filtered and (ours.protocol["candidates"] == "all") == (
        candidates is None
    )


def test_equal_scores_give_the_middle_rank():
    graph = make_graph(9, 1, train=[(2, 0, 3)], test=[(0, 0, 1)])
    assert evaluate(Table(torch.zeros(9, 1, 9)), graph).ranks.tolist() == [5, 5]


@pytest.mark.parametrize("cls", [CoPE, CoEE, kge.ComplEx, kge.RotatE, kge.TransE, kge.DistMult])
@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"batch_size": 1},
        {"batch_size": 5, "chunk_size": 33},
        {"batch_size": 1, "chunk_size": 67},
    ],
)
def test_identical_embeddings_tie(cls, sizes):
    model, graph = (
        cls(202, 1, 200),
        make_graph(202, 1, train=[(0, 0, 0)], test=[(i, 0, 7 * i) for i in range(1, 28)]),
    )
    for name, parameter in model.named_parameters():
        if name.startswith("node_emb"):
            parameter.data[101:] = parameter.data[:101]
    assert (evaluate(model, graph, filtered=False, **sizes).ranks % 1 == 0.5).all()


@pytest.mark.usefixtures("either_branch")
@pytest.mark.parametrize("cls", [CoPE, kge.ComplEx, kge.RotatE, kge.TransE])
def test_nan_is_refused_even_in_a_filtered_entity(cls):
    model, graph = cls(6, 1, 4), make_graph(6, 1, train=[(0, 0, 5), (5, 0, 1)], test=[(0, 0, 1)])
    model.node_emb.weight.data[5, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        evaluate(model, graph)


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize("best", [1.0, torch.inf])
def test_a_perfect_model_has_mrr_one(filtered, best):
    graph, scores = (
        make_graph(6, 1, train=[(4, 0, 5)], test=[(0, 0, 1), (2, 0, 3)]),
        torch.zeros(6, 1, 6),
    )
    scores[graph.triples()] = best
    assert evaluate(Table(scores), graph, filtered=filtered).mrr == 1


def test_an_answer_known_from_validation_is_filtered():
    graph, scores = (
        make_graph(6, 1, train=[(4, 0, 5)], valid=[(0, 0, 2)], test=[(0, 0, 1)]),
        torch.zeros(6, 1, 6),
    )
    scores[0, 0, 1:3] = torch.tensor([1.0, 2.0])
    assert [evaluate(Table(scores), graph, filtered=flag).ranks[0] for flag in (True, False)] == [
        1,
        2,
    ]


def test_another_graphs_vocabulary_is_refused(cope_run, example):
    renamed = KnowledgeGraph(
        example.entities[::-1], example.relations, example.train, example.valid, example.test
    )
    with pytest.raises(ValueError, match="other labels"):
        evaluate(cope_run.model, renamed)
    with pytest.raises(ValueError, match="another graph"):
        evaluate(CoPE(300, 10, 4), example)


def test_another_split_of_the_same_graph_is_reported(cope_run, example):
    resplit = KnowledgeGraph.read(example.frame(example.triples()), seed=1)
    assert evaluate(cope_run.model, resplit).caveats["in_training"] > 80


def test_repeats_and_unseen_entities_are_counted_beside_the_metrics():
    graph = make_graph(6, 1, train=[(0, 0, 1), (1, 0, 2)], test=[(0, 0, 1), (4, 0, 5), (2, 0, 5)])
    run = fit("distmult", graph, epochs=1)
    found = run.metrics["test"]
    assert found["queries"] == 6 and run.metrics["valid"] is None
    assert [
        found["caveats"][key] for key in ("in_training", "unseen_entities", "with_unseen_entity")
    ] == [1, 2, 2]
    assert "1 of 3 test triples are also training triples" in run.notes[0]


def test_breakdowns_partition_the_queries():
    one_to_many, many_to_one = [(0, 1, t) for t in (1, 2, 3)], [(h, 2, 0) for h in (1, 2, 3)]
    dense = [(h, 3, t) for h in (0, 1) for t in (2, 3)]
    triples = [(0, 0, 1), (2, 0, 3), *one_to_many, *many_to_one, *dense]
    graph = make_graph(5, 4, train=triples[::2], test=triples[1::2])
    metrics = evaluate(Table(torch.randn(5, 4, 5)), graph)
    assert graph.categories == list(metrics.by_category) == ["1-1", "1-n", "n-1", "n-n"]
    assert metrics.by_relation["r1"].mrr == metrics.by_category["1-n"].mrr
    assert metrics.by_side["tail"].ranks.tolist() == metrics.ranks[:6].tolist()
    assert metrics.hits[5] == 1
