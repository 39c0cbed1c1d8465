"""One step for a model's dense and sparse parameters together."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from ..kernels.adam import RowAdam
from ..nn import Scorer
from ..recipes.settings import Settings


def _dense_groups(
    model: Module, dense: list[Parameter], settings: Settings
) -> list[dict[str, Any]]:
    """Groups the parameters by their fraction of the learning rate."""
    in_layers: set[Tensor] = set()
    if settings.layer_lr_share != 1:
        layers = (module for module in model.modules() if isinstance(module, Linear))
        in_layers = {parameter for layer in layers for parameter in layer.parameters()}
    groups = [
        {"params": [p for p in dense if p not in in_layers], "fraction": settings.dense_lr_share},
        {
            "params": [p for p in dense if p in in_layers],
            "fraction": settings.dense_lr_share * settings.layer_lr_share,
        },
    ]
    return [group for group in groups if group["params"]]


class HittERAdamax(torch.optim.Adamax):
    """Adamax as in HittER's source: no bias correction, decoupled decay, a clip for each tensor."""

    def __init__(self, groups: list[dict[str, Any]], settings: Settings) -> None:
        super().__init__(groups, betas=(0.9, settings.beta2), eps=settings.eps)
        self.decay, self.clip = settings.weight_decay, settings.clip

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            moving = [parameter for parameter in group["params"] if parameter.grad is not None]
            for parameter in moving:
                if self.clip:
                    parameter.grad.mul_((self.clip / parameter.grad.norm()).clamp(max=1))
                parameter.mul_(1 - group["lr"] * self.decay)
            steps_done = int(self.state[moving[0]].get("step", 0)) if moving else 0
            group["lr"] *= 1 - group["betas"][0] ** (steps_done + 1)  # Undoes torch's correction.
        return super().step(closure)


class Optimizer:
    """Sparse tables get lazy Adam, without decay or clipping, so a step costs only its rows."""

    def __init__(self, model: Scorer, parameters: list[Parameter], settings: Settings) -> None:
        sparse = set(model.sparse_parameters())
        self.parameters, self.settings = parameters, settings
        self.sparse = [parameter for parameter in parameters if parameter in sparse]
        self.dense = [parameter for parameter in parameters if parameter not in sparse]
        self.inner: list[torch.optim.Optimizer] = []
        if self.sparse:
            # No momentum: a rarely touched row would replay a stale gradient at each later touch.
            self.inner.append(RowAdam(self.sparse, betas=(0.0, 0.999)))
        groups = _dense_groups(model, self.dense, settings)
        if groups and settings.optimizer == "adam":
            betas, eps, decay = (0.9, settings.beta2), settings.eps, settings.weight_decay
            self.inner.append(
                torch.optim.AdamW(groups, betas=betas, eps=eps, weight_decay=decay, fused=True)
            )
        elif groups:
            self.inner.append(HittERAdamax(groups, settings))

    def step(self, lr: float) -> None:
        """Applies the gradients and clears them."""
        settings = self.settings
        if settings.clip and self.dense and settings.optimizer == "adam":
            torch.nn.utils.clip_grad_norm_(self.dense, settings.clip)
        for parameter in self.sparse:
            if parameter.grad is not None and not parameter.grad.is_sparse:  # All were scored.
                parameter.grad = parameter.grad.to_sparse(1)
        for optimizer in self.inner:
            for group in optimizer.param_groups:
                group["lr"] = lr * group.get("fraction", 1)
            optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        """Returns the moments and step counts, as ``OPTIMIZER.PARAMETER.NAME``."""
        return {
            f"{number}.{index}.{name}": torch.as_tensor(value, device="cpu")
            for number, optimizer in enumerate(self.inner)
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        states = [optimizer.state_dict() for optimizer in self.inner]
        for key, value in saved.items():
            number, index, name = key.split(".")
            # Sparse Adam counts its steps in a plain integer.
            own = value.clone() if value.is_floating_point() else int(value)
            states[int(number)]["state"].setdefault(int(index), {})[name] = own
        for optimizer, state in zip(self.inner, states):
            optimizer.load_state_dict(state)
