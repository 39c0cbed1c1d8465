import gzip

import pandas as pd
import pytest
import torch
from conftest import CLEAN, INPUTS, ROWS, facts, make_graph, python
from torch_geometric.data import Data, HeteroData

from pyg_kge import KnowledgeGraph, fit, inspect, load
from pyg_kge.data.io import reading
from pyg_kge.data.io import text as text_files

read = KnowledgeGraph.read


def text(separator=",", end="\n", before=(), after=(), row=lambda i, cells: cells):
    return (
        end.join(
            [*before, *(separator.join(row(i, cells)) for i, cells in enumerate(ROWS)), *after]
        )
        + end
    )


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("clean.tsv", ""),
        ("header.csv", ""),
        ("spreadsheet.csv", "title"),
        ("reordered.csv", "unused columns: 'evidence'"),
        ("spaces.txt", ""),
        ("padded.tsv", "1 duplicate"),
    ],
)
def test_the_sample_files_give_one_graph(name, note):
    graph = read(INPUTS / name)
    assert facts(graph) == CLEAN and (graph.num_nodes, graph.num_relations) == (7, 2)
    assert note in "".join(graph.notes) and bool(graph.notes) == bool(note)


def test_ntriples(saved):
    graph = read(INPUTS / "facts.nt")
    assert facts(graph) == {
        tuple(f"http://example.org/v1.0/{cell}" for cell in row) for row in ROWS
    }
    assert "skipped 1 literal" in graph.notes[0]
    assert facts(read(saved("_:b1 <p> <Z\\u00FCrich>. # note\n", "a.txt"))) == {
        ("_:b1", "p", "Zürich")
    }


def test_labels_stay_exact_through_training_and_loading(tmp_path):
    typed = {
        tuple(line.split("\t")) for line in (INPUTS / "labels.tsv").read_text("utf-8").splitlines()
    }
    graph = read(INPUTS / "labels.tsv")
    assert (graph.num_nodes, graph.num_relations, graph.valid.num_edges, graph.test.num_edges) == (
        16,
        2,
        0,
        0,
    )
    fit("cope", graph, out=tmp_path, epochs=2)
    run = load(tmp_path)
    assert facts(run.graph) == typed and "Nothing could be held out" in run.notes[0]
    assert run.metrics["valid"] is None and run.metrics["test"] is None
    assert set(run.predict("007", "part_of", k=99, include_known=True)["tail"]) == set(
        graph.entities
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing-tail.tsv", r"missing-tail.tsv, line 4: the tail is empty"),
        ("latin1.tsv", "not UTF-8.*`encoding`"),
        ("unknown-header.csv", "line 1 may be a header.*`header=True` or `header=False`"),
        ("empty.tsv", "has no triples"),
    ],
)
def test_the_bad_sample_files_are_named(name, message):
    with pytest.raises(ValueError, match=message):
        read(INPUTS / name)


def test_options_settle_the_doubtful_samples():
    assert "Ménière" in read(INPUTS / "latin1.tsv", encoding="latin-1").entities
    doubtful = INPUTS / "unknown-header.csv"
    assert [read(doubtful, header=flag).num_relations for flag in (True, False)] == [2, 3]
    assert ("condition0", "treats", "drug0") in facts(
        read(doubtful, columns="Condition,effect,drug")
    )


@pytest.mark.parametrize(
    "content",
    [
        *(text(separator) for separator in ("\t", ";", "|", " ", "   ", ", ", " | ")),
        *(text(end=end) for end in ("\r\n", "\r", "\n\n", ",,\n")),
        text(row=lambda i, cells: [f'"{cell}"' for cell in cells], before=['"From","Type","To"']),
        text(row=lambda i, cells: [f' " {cell}" ' for cell in cells]),
        text(row=lambda i, cells: [str(i), *cells], before=[",head,relation,tail"]),
        text(row=lambda i, cells: [str(i + 1), *cells]),
        text(row=lambda i, cells: ["", *cells]),
        text(row=lambda i, cells: cells[::-1], before=[" OBJECT , predicate , Subject"]),
        text(row=lambda i, cells: [*cells, "PubMed"], before=["subject,predicate,object,source"]),
        text(
            before=["sep=,", "My drugs", ",,", "head,relation,tail"],
            after=[",,", "head,relation,tail"],
        ),
        text("\t", before=["My drugs, 2026", "#head\trelation\ttail"], after=["# the end"]),
        text(" ", before=["# three more words", "# two words"]),
        "\ufeff" + text(),
        text(before=["# a long licence"] * 300),
    ],
)
def test_other_ways_of_saving_give_the_same_graph(content, saved):
    assert facts(read(saved(content))) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(after=["a,treats,New York, NY"]), "line 7: it has too many cells"),
        (text(after=["a,,b"]), "line 7: the relation is empty"),
        (text(row=lambda i, cells: [*cells, "0.9"]), "`columns`"),
        ("a~r~b\nc~r~d\n", "`separator`"),
        ("a r b,c\nd r e,f\n", "`separator`"),
        ("head,type,organ\nfoot,type,limb\n", "line 1 may be a header"),
        ("a,b;in;c,d\ne,f;in;g,h\n", "`separator`"),
        (text(before=["source,target,interaction"]), "no column is plainly the relation"),
        (text(before=["a,treats,b", "head,relation,tail"]), "line 1 looks like a triple"),
        ('head,relation,tail,note\na,r,b,"one\ntwo"\n\na,r,,\n', "line 5: the tail is empty"),
        ('head,relation,tail\n"1",a,r,b\n"2",c,r,d\n', "line 2: it has too many cells"),
        ("| head | relation | tail |\n|---|---|---|\n| a | r | b\\|c |\n", "too many cells"),
        (text(after=['a,treats,"two', 'lines"']), "line 7: a label holds a line break"),
        ("head,relation,tail\n", "no triples"),
        (
            text("\t", before=["codeine treats cough"]),
            "line 1: 'codeine treats cough' is not three cells",
        ),
        ("head,relation,tail,tail\na,r,b,c\n", "two columns called 'tail'"),
        (
            "".join(f"e{i},e{i + 1},r{i % 2}\n" for i in range(30)).replace("e0", "e5"),
            "columns='1,3,2'",
        ),
        (text().encode("utf-16"), "`encoding`"),
        (text().encode("utf-16-le"), "`encoding`"),
    ],
)
def test_ambiguous_files_name_the_cause(content, message, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(content))


def test_a_row_that_begins_with_a_hash_is_a_triple(saved):
    assert facts(read(saved("#1,likes,#2\n# note\n#2,likes,x\n"))) == {
        ("#1", "likes", "#2"),
        ("#2", "likes", "x"),
    }


def test_gzip_parquet_and_frames(saved, tmp_path):
    frame = pd.DataFrame(ROWS, columns=["Source", "Type", "Target"], index=[5, 3, 1, 9, 8, 7]).iloc[
        :, ::-1
    ]
    frame.to_parquet(tmp_path / "a.parquet")
    packed = gzip.compress(text().encode())
    for source in (
        saved(packed, "a.csv.gz"),
        tmp_path / "a.parquet",
        frame,
        frame.astype("category"),
        pd.DataFrame(ROWS),
    ):
        assert facts(read(source)) == CLEAN
    with pytest.raises(ValueError, match="cannot be read whole"):
        read(saved(packed[:-20], "b.csv.gz"))
    with pytest.raises(ValueError, match="row 2: the tail is empty"):
        read(pd.DataFrame([("a", "r", "b"), ("a", "r", None)]))
    assert read(pd.DataFrame([(1, "r", 2), ("x", "r", 3)])).entities == ["1", "2", "3", "x"]


def test_a_folders_files_are_judged_together(saved, tmp_path):
    saved(text(row=lambda i, cells: cells[::-1], before=["tail,relation,head"]), "train.csv")
    saved("COX1,inhibits,naproxen\n", "dev.csv")
    saved("gout,prevents,colchicine\n", "test.csv")
    graph = read(tmp_path)
    assert facts(graph, "valid", "test") == {
        ("naproxen", "inhibits", "COX1"),
        ("colchicine", "prevents", "gout"),
    }
    for name in ("train.csv", "dev.csv", "test.csv"):
        saved(text(before=["drug,effect,condition"]), name)
    with pytest.raises(ValueError, match="may be a header"):
        read(tmp_path)


def test_size_limits_refuse(saved, monkeypatch):
    with pytest.raises(ValueError, match="line longer"):
        read(saved("a" * 2**21))
    with open(huge := saved(""), "wb") as file:
        file.truncate(text_files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 4 GiB"):
        read(huge)
    monkeypatch.setattr(reading, "MAX_TRIPLES", 5)
    with pytest.raises(ValueError, match="limit of 5 triples"):
        read(saved(text()))


@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_a_partition_that_covers_and_ignores_row_order(example, seed):
    frame = example.frame(example.triples())
    graph = read(frame, seed=seed, holdout=(0.3, 0.2))
    assert graph == read(frame.sample(frac=1, random_state=1), seed=seed, holdout=(0.3, 0.2))
    assert graph != read(frame, seed=seed + 1, holdout=(0.3, 0.2))
    assert facts(graph) == facts(example) and (graph.train.num_edges, graph.valid.num_edges) == (
        685,
        411,
    )
    assert len(graph.train.edge_index.unique()) == 254 and len(graph.train.edge_type.unique()) == 10


def test_too_few_triples_give_the_split_that_is_possible():
    star = [("hub", "r", f"leaf{i}") for i in range(30)] + [
        ("leaf0", "r", "leaf1"),
        ("leaf2", "r", "leaf3"),
    ]
    graph = read(pd.DataFrame(star))
    assert (
        1 <= graph.valid.num_edges + graph.test.num_edges <= 4
        and "of the 6 triples asked for" in graph.notes[0]
    )


def test_another_process_makes_the_same_split_and_model(tmp_path, example):
    script = "import sys, pyg_kge as k; "
    script += "k.fit('cope', k.datasets.load('example'), epochs=2, out=sys.argv[1])"
    assert python("-c", script, tmp_path).returncode == 0
    theirs, ours = load(tmp_path), fit("cope", example, epochs=2)
    assert theirs.graph == example and torch.equal(
        theirs.model.node_emb.weight, ours.model.node_emb.weight
    )


def test_masked_data_keeps_test_edges_out_of_training():
    part = torch.tensor([0, 0, 0, 1, 2, 2])
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2}
    data = Data(
        edge_index=torch.stack([torch.arange(6), torch.arange(1, 7)]),
        edge_type=part * 0,
        num_nodes=9,
        **masks,
    )
    for graph in (KnowledgeGraph.from_pyg(data), KnowledgeGraph.from_pyg(data, data, data)):
        assert [graph.triples(split)[0].tolist() for split in ("train", "valid", "test")] == [
            [0, 1, 2],
            [3],
            [4, 5],
        ]
        assert graph.num_nodes == 9


def test_one_data_object_a_split(example):
    labels = {"entities": example.entities, "relations": example.relations}
    assert KnowledgeGraph.from_pyg(example.train, example.valid, example.test, **labels) == example
    assert KnowledgeGraph.from_pyg(example.train).test.num_edges == 109


def test_hetero_data():
    data = HeteroData()
    data["drug"].num_nodes, data["gene"].num_nodes = 2, 3
    data["drug", "binds", "gene"].edge_index = torch.tensor([[0, 1], [2, 0]])
    data["gene", "binds", "gene"].edge_index = torch.tensor([[0], [1]])
    data["drug", "like", "drug"].edge_index = torch.tensor([[0], [1]])
    assert facts(KnowledgeGraph.from_pyg(data)) == {
        ("drug:0", "drug__binds__gene", "gene:2"),
        ("drug:1", "drug__binds__gene", "gene:0"),
        ("gene:0", "gene__binds__gene", "gene:1"),
        ("drug:0", "like", "drug:1"),
    }


def test_inspect_finds_mirrored_relations():
    pairs = [(f"a{i}", f"b{j}") for i in range(12) for j in range(10)]
    rows = [
        row
        for a, b in pairs
        for row in ((a, "parent", b), (b, "child", a), (a, "near", f"c{b}"), (f"c{b}", "near", a))
    ]
    found = inspect(read(pd.DataFrame([*rows, rows[0], ("a0", "owns", "a1")])))
    assert (found["entities"], found["relations"], found["triples"], found["duplicates"]) == (
        32,
        4,
        481,
        1,
    )
    assert found["symmetric"] == ["near"]
    assert {(pair["relation"], pair["reverse"]) for pair in found["inverse"]} == {
        ("parent", "child"),
        ("child", "parent"),
    }
    assert found["caveats"]["test"]["mirrored"] == 0  # Twins were held out together.


def test_inspect_counts_the_mirrored_triples_of_given_splits():
    train = [(i, 0, i + 1) for i in range(9)]
    found = inspect(make_graph(10, 1, train=train, test=[(1, 0, 0), (5, 0, 4), (9, 0, 0)]))
    assert found["caveats"]["test"]["mirrored"] == 2 and "makes them easy" in found["notes"][-1]
