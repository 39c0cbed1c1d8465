"""The named benchmark graphs, and two real ones that no recipe was tuned on."""

import sqlite3
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from pyg_kge import KnowledgeGraph, datasets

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
def load(name):
    return {"genes": genes, "kinships": kinships}.get(name, lambda: datasets.load(name))()
