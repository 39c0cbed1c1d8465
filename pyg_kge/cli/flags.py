"""Messages name Python's arguments between backticks. Here they become the command's flags."""

import re

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")
_SAME_NAME = (
    *("columns", "encoding", "header", "holdout", "separator"),
    *("candidates", "minutes", "model", "out", "overwrite", "resume", "sampler"),
)
_FLAGS = {name: f"--{name}" for name in _SAME_NAME} | {"k": "-k", "start_from": "--from"}


def _as_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if name not in _FLAGS:
        return match[0]
    if value is None or value == "True":
        return _FLAGS[name]
    if value == "False":
        return f"--no-{name}"
    return _FLAGS[name] + " " + value.strip("'")


def with_flags(message: object) -> str:
    """Turns ```resume=True``` into ``--resume``, and ```model='paths'``` into ``--model paths``."""
    return _ARGUMENT.sub(_as_flag, str(message))
