"""Other kinds of file and source. Where reading stops, its advice must give the right graph."""

import csv
import json
import lzma
import random
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import CLEAN, INPUTS, ROWS, facts

from pyg_kge import KnowledgeGraph

read = KnowledgeGraph.read
PAIRS = {(head, "related_to", tail) for head, _, tail in ROWS}
FRAME = pd.DataFrame(ROWS, columns=["head", "relation", "tail"])
TEXT = (INPUTS / "clean.tsv").read_bytes()


def as_file_and_frame(name):
    return INPUTS / name, pd.read_csv(INPUTS / name)


@pytest.mark.parametrize(
    "name",
    [
        *("multiline.csv", "ruled.csv", "tuples.txt", "records.ndjson", "clean.tsv.bz2"),
        *("folder-ing", "folder-parts", "folder-openke", "folder-dicts"),
    ],
)
def test_the_sample_gives_the_clean_graph(name):
    graph = read(INPUTS / name)
    assert facts(graph) == CLEAN and graph.first_triple == ROWS[0]


@pytest.mark.parametrize("name", ["folder-ing", "folder-openke"])
def test_a_folder_keeps_its_three_splits(name):
    graph = read(INPUTS / name)
    assert [len(facts(graph, split)) for split in ("train", "valid", "test")] == [4, 1, 1]


def test_no_file_of_a_folder_is_passed_over_in_silence(saved, tmp_path):
    for name in ("train.txt", "test_negatives.txt", "extra.tsv"):
        saved(TEXT, name)
    saved("0\taspirin\n1\theadache\n", "entities.dict")  # The triples have the names already.
    graph = read(tmp_path)
    assert facts(graph) == CLEAN and not graph.test.num_edges
    assert "not read: entities.dict, extra.tsv, test_negatives.txt." in graph.notes[0]
    saved(TEXT, "training.csv")
    with pytest.raises(ValueError, match="two train files"):
        read(tmp_path)


def test_a_label_with_a_line_break_names_its_line():
    with pytest.raises(ValueError, match="line 8: a label holds a line break"):
        read(INPUTS / "multiline-label.csv")


@pytest.mark.parametrize(
    ("name", "doubt", "columns"),
    [
        ("provenance.csv", "'drug' may be meant, and not 'source'", "drug,relation,target"),
        ("target-first.csv", "which end is the head", "Target,Relation,Disease"),
        ("gephi.csv", "'Type' never varies, while 'Label' does", "Source,Label,Target"),
    ],
)
def test_a_name_decides_nothing_where_another_reading_is_plausible(name, doubt, columns):
    for source in as_file_and_frame(name):
        for header in (None, True):
            with pytest.raises(ValueError, match=f"{doubt}.*`columns`"):
                read(source, header=header)
        assert facts(read(source, columns=columns)) == CLEAN


@pytest.mark.parametrize(
    "names", ["source,metaedge,target", "drug,relation,target", "From,effect,To"]
)
def test_two_known_names_in_their_places_are_plain(names, saved):
    assert facts(read(saved(names.replace(",", "\t").encode() + b"\n" + TEXT))) == CLEAN


def test_edges_of_one_kind(saved):
    assert facts(read(INPUTS / "pairs.tsv")) == PAIRS
    for source in as_file_and_frame("weights.csv"):
        for header in (None, True):
            graph = read(source, header=header)
            assert facts(graph) == PAIRS and "unused columns: 'weight'" in graph.notes[0]
    assert read(saved("New York, NY\tAlbany, NY\n")).entities == ["Albany, NY", "New York, NY"]
    assert facts(read(INPUTS / "clean.tsv", columns="1,3")) == PAIRS
    assert facts(read(saved((INPUTS / "pairs.tsv").read_text().replace("\n", "\t\n")))) == PAIRS
    frame = pd.read_csv(INPUTS / "weights.csv")
    assert facts(read(frame.assign(interaction=FRAME["relation"]))) == CLEAN
    with pytest.raises(ValueError, match="no column is plainly the relation"):
        read(frame.assign(status="checked"))


def test_two_spellings_of_an_accent_are_one_entity():
    rows = [("e\u0301", "r", "a"), ("\xe9", "r", "o\u0308")]
    assert facts(read(rows)) == {("\xe9", "r", "a"), ("\xe9", "r", "o\u0308")}


def test_json_is_never_taken_for_csv(saved):
    lines = (INPUTS / "records.ndjson").read_text().splitlines()
    assert facts(read(saved("[\n" + ",\n".join(lines) + "\n]"))) == CLEAN
    with pytest.raises(ValueError, match="JSON"):
        read(saved("\n".join(["// exported", *lines])))


def test_a_column_of_0_and_1_may_mark_false_triples():
    for source in as_file_and_frame("false-rows.csv"):
        for columns in (None, "head,relation,tail"):
            with pytest.raises(ValueError, match="may mark false triples.*`keep='label=1'`"):
                read(source, columns=columns)
        assert facts(read(source, keep="label=1")) == CLEAN
        assert len(facts(read(source, keep="all"))) == 7
    rare = pd.DataFrame({"head": range(20_000), "rel": "r", "tail": "x", "true": True})
    rare.loc[12_346, "true"] = False
    with pytest.raises(ValueError, match="`keep='true=true'`"):
        read(rare)


@pytest.mark.parametrize("as_numbers", [False, True])
@pytest.mark.parametrize("name", ["umls", "nations"])
def test_a_relation_in_the_last_column_stops(name, as_numbers, tmp_path):
    folder = pytest.importorskip("pykeen.datasets").__path__[0]
    frame = pd.read_csv(f"{folder}/{name}/train.txt", sep="\t", names=["a", "b", "c"])
    if as_numbers:
        frame = pd.DataFrame(np.stack(read(frame).triples(), 1), columns=frame.columns)
    right, swapped = read(frame), frame[["a", "c", "b"]]
    swapped.to_csv(tmp_path / "a.txt", sep="\t", header=False, index=False)
    swapped.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.txt", tmp_path / "a.parquet", swapped, swapped.to_numpy()):
        with pytest.raises(ValueError, match="looks more like the relation") as stop:
            read(source)
        assert read(source, columns=re.search("columns='(.*?)'", str(stop.value))[1]) == right


def test_a_frame_whose_header_took_the_first_triple_stops():
    frame = pd.read_csv(INPUTS / "clean.tsv", sep="\t")
    with pytest.raises(ValueError, match="names look like a triple.*header=None"):
        read(frame)
    assert len(facts(read(frame, header=True))) == 5


@pytest.mark.parametrize("names", ["head | relation | tail", "drug | effect | on"])
def test_a_markdown_table(names, saved):
    lines = [f"| {names} |", "|:---|---|--:|", *(f"| {' | '.join(row)} |" for row in ROWS)]
    assert facts(read(saved("\n".join(["# Drugs", "", *lines]), "facts.md"))) == CLEAN


def test_turtle_and_its_unnamed_nodes(saved):
    wanted = {tuple(f"http://example.org/{cell}" for cell in row) for row in ROWS}
    assert facts(read(INPUTS / "facts.ttl")) == wanted
    nested = saved("@prefix : <x:> . :a :p [ :q :b ] .", "nested.ttl")
    assert facts(read(nested)) == {("x:a", "x:p", "_:unnamed0"), ("_:unnamed0", "x:q", "x:b")}
    with pytest.raises(ValueError, match="cannot be read.*Unexpected end"):
        read(saved("@prefix : <x:> . :a :p", "cut.ttl"))


def test_compressed_files(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/facts.tsv", TEXT)
        archive.writestr("__MACOSX/._facts.tsv", "")
    packed = {"a.tsv.xz": lzma.compress(TEXT), "a.tsv.zst": pa.compress(TEXT, "zstd", asbytes=True)}
    for path in (tmp_path / "a.zip", *(saved(data, name) for name, data in packed.items())):
        assert facts(read(path)) == CLEAN
        with pytest.raises(ValueError, match="cannot be read whole"):
            read(saved(path.read_bytes()[:-30], "cut" + path.suffix))
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("more.tsv", TEXT)
    with pytest.raises(ValueError, match="holds 2 files"):
        read(tmp_path / "a.zip")


def test_a_workbook(saved, tmp_path):
    rows = [["Drugs"], [], ["head", "relation", "tail"], *ROWS, ["007", "is_not", 7]]
    pd.DataFrame(rows).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    assert facts(read(tmp_path / "a.xlsx")) == CLEAN | {("007", "is_not", "7")}
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        for sheet in ("old", "new"):
            FRAME.to_excel(book, sheet_name=sheet)
    with pytest.raises(ValueError, match=r"the sheets \['old', 'new'\]"):
        read(tmp_path / "b.xlsx")
    with pytest.raises(ValueError, match="cannot be read"):
        read(saved(TEXT, "c.xlsx"))


def test_sources_in_memory():
    padded = FRAME.map(lambda label: f" {label} ")
    records = FRAME.to_dict("records")
    for source in (list(map(tuple, ROWS)), np.array(ROWS), records, CLEAN, padded):
        assert facts(read(source)) == CLEAN
    graph = read({"test": ROWS[5:], "train": FRAME[:4], "valid": np.array(ROWS[4:5])})
    assert graph == read(INPUTS / "folder-ing")
    for wrong in (7, ["aspirin"], {"head": ["a"]}):
        with pytest.raises(ValueError, match="Give a path|The splits are"):
            read(wrong)


def test_pykeens_factory():
    factory = pytest.importorskip("pykeen.triples").TriplesFactory
    assert facts(read(factory.from_labeled_triples(np.array(ROWS)))) == CLEAN


def test_stray_quotes_beside_proper_ones(saved):
    path = saved('"Heroes,r,"a, ""b"""\n"Big Al" Smith,r, "c,d" \n12" single,r,e\n')
    wanted = {('"Heroes', "r", 'a, "b"'), ('"Big Al" Smith', "r", "c,d"), ('12" single', "r", "e")}
    assert facts(read(path)) == wanted
    assert read(saved('a§r§"b§c"\n'), separator="§").entities == ["a", "b§c"]


def by_csv_module(separator, quoting):
    def write(frame, path):
        with open(path, "w", newline="", encoding="utf-8") as file:
            rows = [frame.columns, *frame.to_numpy().tolist()]
            csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)

    return write


WRITERS = {
    **{
        f"csv-module-{number}-{quoting}.txt": by_csv_module(separator, quoting)
        for number, separator in enumerate(",\t;|")
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    },
    **{f"pandas.csv{end}": pd.DataFrame.to_csv for end in ("", ".gz", ".bz2", ".xz", ".zip")},
    "spaces.txt": lambda frame, path: by_csv_module(" ", csv.QUOTE_MINIMAL)(
        frame[list(FRAME)], path
    ),
    "excel.csv": lambda frame, path: frame.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "a.csv.zst": lambda frame, path: path.write_bytes(pa.compress(frame.to_csv().encode(), "zstd")),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.xlsx": pd.DataFrame.to_excel,
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("records"), indent=1)),
    "tuples.txt": lambda frame, path: path.write_text(
        "\n".join(map(repr, frame[list(FRAME)].itertuples(index=False, name=None))), "utf-8"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_random_graph_comes_back_exactly(name, tmp_path):
    for seed in range(4):
        chance = random.Random(seed)

        def word(alphabet="ab\"',;|#- é東\\(){}", chance=chance):
            return "".join(chance.choices(alphabet, k=chance.randint(1, 6))).strip() or "x"

        labels = ["007", "7", "NA", "null", "1e5", "2020-01-01", "true"]
        labels += [word() for _ in range(chance.choice([5, 200]))]
        relations = [f"r{word()}" for _ in range(4)]
        rows = [
            (chance.choice(labels), chance.choice(relations), chance.choice(labels))
            for _ in range(chance.choice([3, 150]))
        ]
        frame = pd.DataFrame(rows, columns=list(FRAME))
        frame["note"] = [word('a,"\n\t ') for _ in rows]
        WRITERS[name](frame[chance.sample(list(frame), 4)], tmp_path / name)
        assert facts(read(tmp_path / name)) == set(rows), seed
