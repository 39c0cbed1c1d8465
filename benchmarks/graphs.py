"""The named benchmark graphs, a part of one, and three more real ones."""

import os
import sqlite3
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from pyg_kge import KnowledgeGraph, datasets
from pyg_kge.data.triples import select

GENE_DATABASE = Path(
    "datasets/cache/genes/usr/lib/R/site-library/org.Hs.eg.db/extdata/org.Hs.eg.sqlite"
)
# Each table is a relation from genes to one of its columns.
GENE_TABLES = {
    "go_bp": "go_id",
    "go_mf": "go_id",
    "go_cc": "go_id",
    "kegg": "path_id",
    "ec": "ec_number",
    "pfam": "pfam_id",
    "prosite": "prosite_id",
    "cytogenetic_locations": "cytogenetic_location",
    "pubmed": "pubmed_id",
}
# Most papers name one or two genes. Without the smallest, the graph has about a million triples.
_PAPERS = "AND pubmed_id IN (SELECT pubmed_id FROM pubmed GROUP BY pubmed_id HAVING count(*) >= 5)"


def genes():
    """Human genes and their annotations, from Bioconductor's org.Hs.eg.db 3.16."""
    if not GENE_DATABASE.exists():
        raise SystemExit(f"{GENE_DATABASE} is missing. docs/accuracy.md says how to fetch it.")
    query = " UNION ALL ".join(
        f"SELECT 'gene:' || gene_id AS head, '{table}' AS relation, "
        f"'{column}:' || {column} AS tail "
        f"FROM {table} JOIN genes USING (_id) WHERE {column} IS NOT NULL "
        f"{_PAPERS if table == 'pubmed' else ''}"
        for table, column in GENE_TABLES.items()
    )
    with closing(sqlite3.connect(GENE_DATABASE)) as database:
        return KnowledgeGraph.read(pd.read_sql(query, database))


def kinships():
    """Denham's Alyawarra kinship terms, with the splits that PyKEEN ships."""
    if not (pykeen := find_spec("pykeen")):
        raise SystemExit("Kinships comes with PyKEEN, which the test extra installs.")
    return KnowledgeGraph.read(Path(pykeen.origin).parent / "datasets" / "kinships")


@cache
def hetionet():
    """A part of Hetionet 1.0, with names and types. docs/accuracy.md says what it holds."""
    folder = Path(os.environ.get("PYG_KGE_DATA", "datasets/cache"), "hetionet-slice")
    if not folder.exists():
        raise SystemExit(f"{folder} is missing. It holds Hetionet's edges.tsv and nodes.tsv.")
    return KnowledgeGraph.read(folder / "edges.tsv", entity_table=folder / "nodes.tsv")


def wn18rr_part():
    """A sixth of WN18RR: the surroundings of 25 entities, without its test split."""
    graph = datasets.load("wn18rr")
    triples = head, _, tail = graph.triples("train", "valid")
    size, generator = graph.num_nodes, np.random.default_rng(0)
    links = sparse.csr_array((np.ones(len(head)), (head.numpy(), tail.numpy())), (size, size))
    links = (links + links.T > 0).astype(float)
    degree = np.maximum(links.sum(1), 1)
    visits = start = np.bincount(generator.choice(size, 25), minlength=size)
    for _ in range(60):  # A random walk that now and then starts again.
        visits = 0.02 * start + 0.98 * (links @ (visits / degree))
    near = torch.from_numpy(np.argsort(-visits / degree, kind="stable")[:6500])
    rows = graph.frame(select(triples, torch.isin(head, near) & torch.isin(tail, near)))
    # Split at random, as WN18RR is, so a symmetric fact's reverse may be in training.
    rows = rows.iloc[generator.permutation(len(rows))]
    return KnowledgeGraph.read({"valid": rows[:400], "test": rows[400:1300], "train": rows[1300:]})


@cache
def load(name):
    own = {"genes": genes, "kinships": kinships, "wn18rr-part": wn18rr_part}
    return own[name]() if name in own else datasets.load(name)
