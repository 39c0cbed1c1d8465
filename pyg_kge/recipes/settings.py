"""Everything that decides a run's weights, besides its graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..nn import Objective
from .checking import check_type

CHOICES = {
    "optimizer": ("adam", "adamax"),
    "schedule": ("linear", "constant"),
    "precision": ("float32", "bfloat16"),
}
_POSITIVE = ("epochs", "batch_size", "lr", "validate_every", "logit_scale", "eps")


@dataclass(frozen=True)
class Settings:
    """How a model is trained. Users and ``run.json`` see the objective's fields among these."""

    epochs: int = 20
    batch_size: int = 256  # Triples; each gives two queries.
    epoch_size: int = 0  # The most triples in an epoch, where a whole pass is too long; 0 for all.
    lr: float = 3e-3
    layer_lr_share: float = 1.0  # Linear layers see every query, and do better at a lower rate.
    dense_lr_share: float = 1.0  # Likewise all that is dense, beside sparse rows.
    optimizer: str = "adam"
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0  # Decoupled.
    schedule: str = "linear"
    warmup: float = 0.05  # The fraction of the steps in which a linear schedule rises.
    clip: float = 0.0  # The largest gradient norm; 0 for any.
    precision: str = "float32"
    fine_tune_epochs: int = 0  # The most for each of the model's fine-tuning stages.
    freeze_entity_vectors: bool = False
    validate_every: int = 1
    seed: int = 0
    objective: Objective = Objective()

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        for name, value in values.items():
            _check(name, value)
        objective = Objective(**{name: values[name] for name in _OBJECTIVE_TYPES if name in values})
        return cls(
            **{name: values[name] for name in _OWN_TYPES if name in values}, objective=objective
        )

    def flat(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in _OWN_TYPES}
        return own | objective_settings(self.objective)


_OWN_TYPES = {spec.name: spec.type for spec in fields(Settings) if spec.name != "objective"}
_OBJECTIVE_TYPES = {spec.name: spec.type for spec in fields(Objective) if spec.compare}
SETTING_TYPES = _OWN_TYPES | _OBJECTIVE_TYPES


def objective_settings(objective: Objective) -> dict[str, Any]:
    return {name: getattr(objective, name) for name in _OBJECTIVE_TYPES}


def _check(name: str, value: Any) -> None:
    check_type(name, value, SETTING_TYPES[name])
    if name in CHOICES and value not in CHOICES[name]:
        raise ValueError(f"Unknown {name} {value!r}: use {' or '.join(CHOICES[name])}.")
    if name in _POSITIVE and not value > 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    if name == "beta2" and not value < 1:
        raise ValueError(f"beta2 must be below 1, not {value!r}.")
    if isinstance(value, int | float) and not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value!r}.")


@dataclass
class Plan:
    """A run's description, saved as ``run.json``."""

    model: str
    arguments: dict[str, Any]
    settings: Settings
    preset: str
    departures: list[str] = field(default_factory=list)  # From the paper's equations and recipe.
    parts: list["Plan"] = field(default_factory=list)  # Of a blend, once they are trained.
    parts_to_train: list[str] = field(default_factory=list)  # Of a blend, until then.
    lacking: dict[str, Any] = field(default_factory=dict)  # The recipe's arguments, in an instance.
    grown: bool = False  # Began from another run's weights.
    # For a final fit: the held-out run's metrics, whose `kept_epochs` say where each stage stops.
    held_out_metrics: dict[str, Any] | None = None

    def flat(self) -> dict[str, Any]:
        return self.settings.flat() | self.arguments

    def about_lacking(self) -> list[str]:
        """Says so, if the model is an instance without some of its recipe's arguments."""
        listed = ", ".join(f"{name}={value!r}" for name, value in self.lacking.items())
        text = (
            f"This instance was built without its recipe's {listed}, but trains by that recipe's "
            "settings. To get the whole recipe, give fit the class."
        )
        return [text] if listed else []

    def to_dict(self) -> dict[str, Any]:
        parts = [part.to_dict() for part in self.parts]
        return vars(self) | {"settings": self.settings.flat(), "parts": parts}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Plan":
        parts = [cls.from_dict(part) for part in saved["parts"]]
        values: dict[str, Any] = {"settings": Settings.from_flat(saved["settings"]), "parts": parts}
        return cls(**(saved | values))
