"""Messages name Python's arguments between backticks. Here they become the command's flags."""

import re
import shlex

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")
_SAME_NAME = (
    *("columns", "encoding", "header", "holdout", "keep", "separator"),
    *("candidates", "minutes", "model", "out", "overwrite", "resume", "sampler", "seeds", "side"),
)
_FLAGS = {name: f"--{name}" for name in _SAME_NAME} | {
    "entity_table": "--entity-table",
    "entity_vectors": "--entity-vectors",
    "holdout_relations": "--holdout-relation",
    "k": "-k",
    "relations": "--relation",
    "start_from": "--from",
}


def _as_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if name not in _FLAGS:
        return match[0]
    if value is None or value == "True":
        return _FLAGS[name]
    if value == "False":
        return f"--no-{name}"
    return _FLAGS[name] + " " + shlex.quote(value.strip("'"))


def with_flags(message: object) -> str:
    """Turns ```resume=True``` into ``--resume``, and ```model='paths'``` into ``--model paths``."""
    return _ARGUMENT.sub(_as_flag, str(message))
