"""A comparison of models, as a table for a page or a paper."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from ..files import write_text
from .export import write_table

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",  # It would continue the line break before it.
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
}


def _worded(row: dict[str, Any]) -> dict[str, str]:
    spread = f" ± {row['mrr_std']:.3f}" if row["seeds"] > 1 else ""
    interval = "{difference:+.3f} ({difference_low:+.3f} to {difference_high:+.3f})".format(**row)
    return {
        "model": " ".join(row["model"].split()),
        "MRR": f"{row['mrr']:.3f}{spread}",
        **{f"Hits@{k}": f"{row[f'hits@{k}']:.3f}" for k in (1, 3, 10)},
        "against the best (95%)": interval if row["difference_low"] else "best",
        "seconds": f"{row['seconds']:,.1f}",
        "parameters": f"{row['parameters']:,}",
    }


def worded_rows(comparison: pd.DataFrame) -> list[dict[str, str]]:
    return [_worded(row) for row in comparison.to_dict("records")]


def caption(comparison: pd.DataFrame) -> str:
    first = comparison.iloc[0]
    return (
        f"Filtered ranks, both sides, of {first['queries']:,} {comparison.attrs['split']} queries. "
        f"Means over {first['seeds']} seed(s), ± their standard deviation. "
        f"By popularity, the MRR is {first['popularity_mrr']:.3f}."
    )


def as_markdown(comparison: pd.DataFrame) -> str:
    rows = worded_rows(comparison)
    table = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    escaped = ([re.sub(r"([\\|*_`<\[&])", r"\\\1", cell) for cell in line] for line in table)
    return "\n".join(
        [*(f"| {' | '.join(line)} |" for line in escaped), "", caption(comparison), ""]
    )


def as_latex(comparison: pd.DataFrame) -> str:
    """It needs the package booktabs."""
    rows, escapes = worded_rows(comparison), str.maketrans(_LATEX)
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in line) + r" \\"
        for line in [list(rows[0]), *(list(row.values()) for row in rows)]
    )
    opening = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
    return "\n".join([f"% {caption(comparison)}", *lines, ""])


def write_comparison(comparison: pd.DataFrame, folder: Path) -> None:
    write_text(folder / "comparison.md", as_markdown(comparison))
    write_text(folder / "comparison.tex", as_latex(comparison))
    write_table(comparison, folder / "comparison.csv", overwrite=True)
