"""Everything that decides a run's weights, besides its graph."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from torch import Tensor

from ..nn import Objective

CHOICES = {"optimizer": ("adam", "adamax"), "schedule": ("linear", "constant"), "precision": ("float32", "bfloat16")}
_POSITIVE = ("epochs", "batch_size", "lr", "validate_every", "logit_scale")


@dataclass(frozen=True)
class Settings:
    """How a model is trained. The fields from ``loss`` to ``logit_scale`` are those of :class:`Objective`."""

    epochs: int = 20
    batch_size: int = 256  # Triples; each gives two queries.
    lr: float = 3e-3
    layer_lr_share: float = 1.0  # Linear layers see every query, and do better on a share of the embeddings' rate.
    dense_lr_share: float = 1.0  # Likewise for all that is dense, which moves at every step beside sparse rows.
    optimizer: str = "adam"
    weight_decay: float = 0.0  # Decoupled.
    schedule: str = "linear"
    warmup: float = 0.05  # The share of the steps in which a linear schedule rises.
    clip: float = 0.0  # The largest gradient norm; 0 for any.
    precision: str = "float32"
    loss: str = "softmax"
    negatives: int | None = None
    regularization: float = 0.0
    relation_prediction: float = 0.0
    label_smoothing: float = 0.0
    logit_scale: float = 1.0
    fine_tune_epochs: int = 0  # The most for each of RiQ-KGC's fine-tuning stages.
    validate_every: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for spec in fields(self):
            name, value = spec.name, getattr(self, spec.name)
            if name in CHOICES and value not in CHOICES[name]:
                raise ValueError(f"Unknown {name} {value!r}: use {' or '.join(CHOICES[name])}.")
            if spec.type is str or (name == "negatives" and value is None):
                continue
            kind = int | float if spec.type is float else int
            if not isinstance(value, kind) or not 0 <= value < math.inf or (name in _POSITIVE and not value):
                sort = "number" if spec.type is float else "whole number"
                raise ValueError(
                    f"{name} must be a {sort} {'above' if name in _POSITIVE else 'from'} 0, not {value!r}."
                )
        self.objective()

    def objective(self, target_share: Tensor | None = None) -> Objective:
        own = {spec.name: getattr(self, spec.name) for spec in fields(Objective) if hasattr(self, spec.name)}
        return Objective(**own, target_share=target_share)


@dataclass
class Plan:
    """A run's description, saved as ``run.json``."""

    model: str
    arguments: dict[str, Any]
    settings: Settings
    preset: str
    departures: list[str] = field(default_factory=list)  # From the paper's equations and recipe.
    parts: list["Plan"] = field(default_factory=list)  # Of a blend.
    grown: bool = False  # Began from another run's weights.
    # For a final fit: the held-out run's metrics.json, whose `kept_epochs` say where each stage stops.
    held_out_metrics: dict[str, Any] | None = None

    def flat(self) -> dict[str, Any]:
        return self.arguments | asdict(self.settings)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Plan":
        parts = [cls.from_dict(part) for part in saved["parts"]]
        return cls(**{**saved, "settings": Settings(**saved["settings"]), "parts": parts})
