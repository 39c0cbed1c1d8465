"""Entities with names and types, and batches with labels that the graph lacks."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import CLEAN, DRUGS, ROWS, facts
from torch_geometric.data import HeteroData

from pyg_kge import Classifier, KnowledgeGraph, blend, finalize, fit, inspect, load, nn
from pyg_kge.ranking import Predictor
from pyg_kge.ranking.tables import SkippedRows

ENTITIES = DRUGS.with_name("drug_entities.csv")
TABLE = pd.read_csv(ENTITIES)
QUICK = {"epochs": 15, "hidden_channels": 16, "lr": 0.03}


@pytest.fixture(scope="module")
def named(drugs):
    return drugs.with_entity_table(ENTITIES)


@pytest.fixture(scope="module")
def run(named, tmp_path_factory):
    return fit("cope", named, out=tmp_path_factory.mktemp("named"), **QUICK)


def of_type(kind):
    return set(TABLE["id"][TABLE["type"] == kind])


@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.to_csv(),
        lambda table: "Nodes\n\n" + table.iloc[::-1, ::-1].to_csv(sep=";", index=False),
        lambda table: table.to_csv(sep="\t", index=False, header=False),
        lambda table: table.to_csv(index=False, header=["Id", "Label", "Kind"]),
        lambda table: table.to_csv(index=False, header=["nodeId:ID", "name", ":LABEL"]),
        lambda table: pd.concat([table, table[:3]]).assign(year=1).to_csv(index=False),
        lambda table: table.to_json(orient="records", lines=True),
    ],
)
def test_an_entity_table_however_it_is_saved(write, drugs, saved):
    graph, wanted = drugs.with_entity_table(saved(write(TABLE))), TABLE.set_index("id")
    assert graph.names == wanted["name"][graph.entities].tolist()
    assert graph.types == wanted["type"][graph.entities].tolist() and graph == drugs


def test_a_partial_or_wrong_entity_table():
    def read(**columns):
        return KnowledgeGraph.read(ROWS, entity_table=pd.DataFrame(columns))

    graph = read(id=["COX1", "COX2", "elsewhere"], name=["one", None, "x"], type=["gene"] * 3)
    assert graph.names[:3] == ["one", "COX2", "arthritis"] and graph.types[1:3] == ["gene", ""]
    assert "names and types for 2 of 7 entities" in graph.notes[-1] and facts(graph) == CLEAN
    assert read(id=["COX1"], kind=["gene"]).names is None
    with pytest.raises(ValueError, match="lists none of the graph's entities"):
        read(id=["x"], name=["y"])
    with pytest.raises(ValueError, match="rows for 'COX1' that differ"):
        read(id=["COX1", "COX1"], type=["gene", "protein"])
    with pytest.raises(ValueError, match="Call the columns id, name and type"):
        read(id=["COX1"], year=["1971"])


def test_hetero_data_gives_types_and_names():
    data = HeteroData()
    data["drug"].num_nodes, data["gene"].num_nodes = 2, 1
    data["drug", "binds", "gene"].edge_index = torch.tensor([[0, 1], [0, 0]])
    graph = KnowledgeGraph.from_pyg(data)
    assert (graph.names, graph.types) == (None, ["drug", "drug", "gene"])
    data["drug"].name = ["aspirin", "naproxen"]
    assert KnowledgeGraph.from_pyg(data).names == ["aspirin", "naproxen", "gene:0"]


def test_a_name_answers_as_its_id(run):
    by_id = run.predict(tail="COX1", relation="inhibits", k=3)
    for name in ("cyclooxygenase 1", "Cyclooxygenase 1"):
        pd.testing.assert_frame_equal(run.predict(tail=name, relation="inhibits", k=3), by_id)
    assert list(by_id) == ["head", "relation", "tail", "score", "head_name", "tail_name"]
    assert set(by_id["tail"]) == {"COX1"} and set(by_id["tail_name"]) == {"cyclooxygenase 1"}
    assert list(run.nearest("cyclooxygenase 1")) == ["entity", "distance", "name", "type"]
    with pytest.raises(ValueError, match="Did you mean 'serotonin transporter'"):
        run.predict(tail="seratonin transporter", relation="inhibits")


def test_an_ambiguous_name_lists_its_matches_and_an_id_comes_first():
    table = {"id": ["COX1", "COX2", "aspirin"], "name": ["cox", "cox", "naproxen"]}
    graph = KnowledgeGraph.read(ROWS, entity_table=pd.DataFrame(table | {"type": "x"}))
    with pytest.raises(ValueError, match=r"2 matches. Give an id: 'COX1' \(x\), 'COX2' \(x\)"):
        graph.entity_index(["cox"])
    assert graph.entity_index(["naproxen"]) == graph.entities.index("naproxen")


def test_answers_are_of_the_types_seen_in_the_slot(run):
    def answers(end, **query):
        return set(run.predict(**query, k=10**4, include_known=True)[end])

    assert answers("tail", head="aspirin", relation="treats") == of_type("condition")
    assert answers("head", tail="fever", relation="treats") == of_type("drug")
    assert answers("tail", relation="inhibits") == of_type("protein")
    assert answers("relation", head="aspirin", tail="fever") == {"treats", "may_cause"}
    assert answers("tail", head="aspirin", relation="is_a", candidates="all") == set(TABLE["id"])
    assert run.evaluate().protocol["candidates"] == "all"


def test_names_and_types_stay_with_the_run(run, named, drugs):
    others = (
        load(run.path),
        finalize(run),
        fit(graph=drugs, start_from=run, epochs=1),
        blend([fit("distmult", drugs, epochs=1), run]),
    )
    for other in others:
        assert (other.graph.names, other.graph.types) == (named.names, named.types)
    renamed = drugs.with_entity_table(TABLE.assign(name=TABLE["id"]))
    with pytest.raises(ValueError, match="another `entity_table`"):
        fit(graph=renamed, out=run.path, resume=True)
    assert inspect(named)["types"]["protein"] == 7


def test_exports_and_the_report_show_names(run, named, tmp_path):
    run.export(tmp_path / "a.csv")
    run.export(tmp_path / "a.npz")
    table, arrays = pd.read_csv(tmp_path / "a.csv"), np.load(tmp_path / "a.npz")
    assert table["name"].tolist() == arrays["names"].tolist() == named.names
    assert table["type"].tolist() == arrays["types"].tolist() == named.types
    run.report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "serotonin transporter" in page and "SERT" not in page and "95% interval" in page


def test_the_report_lists_no_known_fact(run):
    from pyg_kge.runs.report import _samples

    ids = dict(zip(TABLE["name"], TABLE["id"]))
    listed = {
        (ids[sample["head"]], sample["relation"], ids[name])
        for sample in _samples(run)
        for name, _ in sample["answers"]
    }
    assert listed and not listed & facts(run.graph)


def test_the_ball_is_no_ring_even_if_every_radius_is_the_same(named):
    from pyg_kge.runs.figures import ball

    model = nn.CoPE.from_graph(named, hidden_channels=200)
    model.node_emb.weight.data = torch.nn.functional.normalize(model.node_emb.weight.data)
    radii = [np.hypot(dot["x"], dot["y"]) for dot in ball(Predictor(model, named))["dots"]]
    assert np.percentile(radii, 10) < 0.4 and 0.7 < max(radii) < 1


def test_a_batch_answers_the_rest_and_reports_unknown_rows(run, saved):
    path = saved("head,relation,tail\n\nasprin,treats,?\naspirin,treats,?\n?,cures,fever\n")
    with pytest.warns(SkippedRows, match="Skipped 2 of 3 rows.\nline 3: Unknown entity 'asprin'"):
        answers = run.predict_many(path, k=2)
    assert answers["query"].tolist() == [1, 1]
    assert [(row["query"], row["place"]) for row in answers.attrs["skipped"]] == [
        (0, "line 3"),
        (2, "line 5"),
    ]
    triples = [("aspirin", "treats", "x"), ("aspirin", "treats", "fever")]
    for judge in (run.score, Classifier(run).classify):
        with pytest.warns(SkippedRows, match="row 1: Unknown entity 'x'"):
            assert judge(triples)["tail"].to_dict() == {1: "fever"}
    with pytest.raises(ValueError, match="No row can be used.*Unknown entity 'x'"):
        run.score(triples[:1] * 2)


def test_an_explanation_is_one_row_whose_parts_add_up(run, named, command, tmp_path):
    blend([run, fit("paths", named)], out=tmp_path / "both")
    query = "--tail", "cyclooxygenase 1", "--relation", "inhibits", "--explain", "-k", 4
    command("predict", "both", *query, "--out", "why.csv")
    text = (tmp_path / "why.csv").read_text()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 4 == text.count("\n") - 1
    for row in rows:
        parts = [float(row[f"from_{part}"]) for part in ("paths", "popularity", "embeddings")]
        assert sum(parts) == pytest.approx(float(row["score"]), abs=1e-4)
    assert rows[0]["evidence"].startswith("cyclooxygenase 1 <-inhibits- ")
    assert rows[0]["evidence"].split(" | ")[0] in command("predict", "both", *query)

    # The embeddings' part is what is left, so it is checked against the model itself.
    both = load(tmp_path / "both")
    rel = named.relation_ids["inhibits"] + named.num_relations
    triple = (
        named.entity_index(["COX1"]),
        torch.tensor([rel]),
        named.entity_index([rows[0]["head"]]),
    )
    own = both.model.weight[rel, 0].item() * run.triple_scores(triple).item()
    assert float(rows[0]["from_embeddings"]) == pytest.approx(own, abs=1e-3)


def test_from_two_files_to_named_answers_and_their_metric(command, saved):
    options = "--entity-table", ENTITIES, "--holdout-relation", "inhibits", "--out", "run"
    printed = command("train", DRUGS, *options, "--model", "distmult", "--epochs", 2)
    assert "First triple: head '" in printed and "First triple" in command("inspect", DRUGS)
    query = "--tail", "gastric proton pump", "--relation", "inhibits"
    command("predict", "run", *query, "--out", "answers.csv")
    assert set(pd.read_csv("answers.csv")["head_name"]) <= of_type("drug")
    question = "--relation", "inhibits", "--side", "head", "--candidates", "types"
    printed = command("evaluate", "run", *question, "--ranks", "ranks.csv", "--by", "relation,side")
    ranks = pd.read_csv("ranks.csv")
    assert f"{(1 / ranks['rank']).mean():.4f}" in printed and set(ranks["side"]) == {"head"}
    assert "not the standard protocol" in printed and "inhibits, head" in printed
    assert "treats" in command("predict", "run", "--head", "aspirin", "--tail", "angina")
    assert "higher score is better" in " ".join(command("predict", "--help").split())
