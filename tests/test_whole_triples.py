"""Judging a whole triple takes both of its ends into account."""

import pytest
import torch
from conftest import facts, rows

from pyg_kge import Classifier, KnowledgeGraph, fit
from pyg_kge.ranking import Predictor


@pytest.fixture(scope="module", params=["cope", "blend"])
def run(request, drugs):
    return fit(request.param, drugs)


def test_drugs_treat_diseases(run, drugs):
    treats = [fact for fact in facts(drugs) if fact[1] == "treats"]
    heads, tails = {fact[0] for fact in treats}, {fact[2] for fact in treats}
    assert all(
        head in heads and tail in tails for head, _, tail in rows(run.predict(relation="treats"))
    )


def test_held_out_facts_are_among_the_top_rows(run, drugs):
    training = KnowledgeGraph.from_triples(
        drugs.entities, drugs.relations, {"train": drugs.triples("train")}
    )
    predictor = Predictor(run.model, training)
    top = [
        row for relation in drugs.relations for row in rows(predictor.predict(relation=relation))
    ]
    assert len(set(top) & facts(drugs, "valid", "test")) >= 12


def test_reversed_facts_are_rejected(run, drugs):
    stated, classifier = drugs.frame(drugs.triples()), Classifier(run)
    assert classifier.classify(stated)["true"].mean() > 0.95
    assert (
        classifier.classify(stated.rename(columns={"head": "tail", "tail": "head"}))["true"].mean()
        < 0.02
    )


def test_a_pair_scores_the_mean_of_its_two_joint_probabilities(drugs):
    run, size = fit("rotate", drugs, epochs=3, hidden_channels=8), drugs.num_nodes
    rel, every = drugs.relation_index(["treats"]), torch.arange(size)
    with torch.no_grad():
        tail_given_head, head_given_tail = (
            (run.settings["logit_scale"] * run.model(every[:, None], r, every)).softmax(1)
            for r in (rel, rel + drugs.num_relations)
        )
    head, rels, tail = drugs.triples("train")
    head_prior = head_given_tail[tail[rels == rel]].mean(0)
    tail_prior = tail_given_head[head[rels == rel]].mean(0)
    joint = (head_prior[:, None] * tail_given_head) * (tail_prior[:, None] * head_given_tail).T
    found = run.predict(relation="treats", k=20, include_known=True)
    wanted = joint.log().flatten().topk(20).values / 2
    assert found["score"].tolist() == pytest.approx(wanted.tolist(), abs=1e-3)
