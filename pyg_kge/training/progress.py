"""Where training stands. With the weights and the optimiser's state, all that resuming needs."""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

# An epoch's mean loss may rise to this many times the first step's, and still recover.
HIGHEST_RISE = 1000
# But training has failed if it ends this many times above both that loss and guessing.
HIGHEST_END = 1.5


class Diverged(FloatingPointError):
    """Training has clearly failed. The message says how that showed."""


@dataclass
class Progress:
    epochs: list[int] = field(default_factory=lambda: [0])  # Finished, for each stage begun.
    step: int = 0  # Within the epoch.
    loss: float = 0.0  # Summed over those steps.
    first_loss: float | None = None
    seconds: float = 0.0
    best_mrr: float | None = None
    kept_epochs: list[int] = field(default_factory=list)  # Behind the best weights, by stage.
    stopped: bool = False  # By a callback.
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def stage(self) -> int:
        return len(self.epochs) - 1

    @property
    def total_epochs(self) -> int:
        return sum(self.epochs)

    @property
    def epochs_since_best(self) -> int:
        """Within this stage."""
        return self.epochs[-1] - epochs_of_stage(self.kept_epochs, self.stage)

    def mark_best(self) -> None:
        earlier = [epochs_of_stage(self.kept_epochs, stage) for stage in range(self.stage)]
        self.kept_epochs = [*earlier, self.epochs[-1]]

    def add_loss(self, loss: float, steps_per_epoch: int) -> None:
        """Adds the losses of some steps, and raises once the epoch's mean must be too high."""
        self.loss += loss
        if self.first_loss is None:
            self.first_loss = loss
        if not math.isfinite(self.loss):
            raise Diverged("the loss is no longer finite")
        if self.loss > steps_per_epoch * HIGHEST_RISE * self._starting_level():
            raise Diverged(f"the loss rose to over {HIGHEST_RISE:,} times its first value")

    def check_end(self, chance_loss: float) -> None:
        last = self.history[-1]["loss"] if self.history else 0
        if last > HIGHEST_END * max(self._starting_level(), chance_loss):
            raise Diverged(f"the loss began at {self.first_loss:.3g} and ended at {last:.3g}")

    def _starting_level(self) -> float:
        # A model that is already trained starts near 0, and may fairly rise from there.
        return max(1.0, abs(self.first_loss or 0))


@dataclass
class Checkpoint:
    progress: Progress
    model: dict[str, Tensor]
    best: dict[str, Tensor]
    optimizer: dict[str, Tensor]


def epochs_of_stage(kept_epochs: list[int], stage: int) -> int:
    """A stage that never did better than those before it has no entry, and counts as 0."""
    return kept_epochs[stage] if stage < len(kept_epochs) else 0
