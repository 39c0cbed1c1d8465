"""The stages of training: the main one, and any that fine-tune."""

from typing import NamedTuple

from torch.nn import Parameter

from ..nn import Scorer
from ..recipes.settings import Plan
from .progress import epochs_of_stage

FINE_TUNING_PATIENCE = 3


class Stage(NamedTuple):
    parameters: list[Parameter]  # Those that move.
    lr: float
    epochs: int
    validate_every: int = 1
    patience: int = 0  # The stage ends after this many epochs without gain; 0 for never.
    schedule_epochs: int = 0  # The length of a linear schedule; 0 for a constant rate.
    warmup: float = 0.0

    def lr_at(self, step: int, steps_per_epoch: int) -> float:
        if not self.schedule_epochs:
            return self.lr
        steps = self.schedule_epochs * steps_per_epoch
        warmup_steps = self.warmup * self.schedule_epochs * steps_per_epoch
        rising = (step + 1) / (warmup_steps + 1)
        falling = (steps - step) / max(steps - warmup_steps, 1)
        return self.lr * min(rising, falling)


def plan_stages(model: Scorer, plan: Plan) -> list[Stage]:
    settings = plan.settings
    main = Stage(
        [parameter for parameter in model.parameters() if parameter.requires_grad],
        settings.lr,
        settings.epochs,
        settings.validate_every,
        schedule_epochs=settings.epochs if settings.schedule == "linear" else 0,
        warmup=settings.warmup,
    )
    stages = [main]
    if settings.fine_tune_epochs:
        for parameters, lr in model.fine_tuning_stages():
            stages.append(
                Stage(parameters, lr, settings.fine_tune_epochs, patience=FINE_TUNING_PATIENCE)
            )
        if len(stages) == 1:
            raise ValueError(f"fine_tune_epochs does not apply: {plan.model} has no such stages.")
    if plan.held_out_metrics is None:
        return stages
    # A final fit follows the same schedule, and stops each stage where validation did.
    kept = plan.held_out_metrics["kept_epochs"]
    return [
        stage._replace(epochs=epochs_of_stage(kept, number), patience=0)
        for number, stage in enumerate(stages)
    ]
