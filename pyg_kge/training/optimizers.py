"""One step for a model's dense and sparse parameters together."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module, Parameter

from ..nn.composition import CompositionModel
from ..nn.kernels.adam import RowAdam
from .settings import Settings


def _sparse_parameters(model: Module) -> set[Tensor]:
    found = set()
    for module in model.modules():
        if isinstance(module, Embedding) and module.sparse:
            found.add(module.weight)
        elif isinstance(module, CompositionModel) and module.node_emb.sparse:
            found |= {module.head_bias, module.tail_bias}
    return found


class Optimizer:
    """Sparse tables always get lazy Adam, without decay or clipping, so a step costs only the rows it touches."""

    def __init__(self, model: Module, parameters: list[Parameter], settings: Settings) -> None:
        sparse = _sparse_parameters(model)
        self.parameters, self.settings = parameters, settings
        self.sparse = [p for p in parameters if p in sparse]
        self.dense = [p for p in parameters if p not in sparse]
        # No momentum there: a rarely touched row would replay a stale gradient at each later touch.
        self.inner: list[torch.optim.Optimizer] = [RowAdam(self.sparse, betas=(0.0, 0.999))] if self.sparse else []
        layers = {p for module in model.modules() if isinstance(module, Linear) for p in module.parameters()}
        groups = [
            {"params": members, "share": settings.dense_lr_share * (settings.layer_lr_share if in_layer else 1.0)}
            for in_layer in (False, True)
            if (members := [p for p in self.dense if (p in layers and settings.layer_lr_share != 1) == in_layer])
        ]
        if groups and settings.optimizer == "adam":
            self.inner.append(torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True))
        elif groups:
            self.inner.append(torch.optim.Adamax(groups))

    def step(self, lr: float) -> None:
        """Applies the gradients and clears them."""
        if self.settings.clip and self.dense:
            torch.nn.utils.clip_grad_norm_(self.dense, self.settings.clip)
        if self.settings.optimizer == "adamax" and self.settings.weight_decay:  # torch's would couple it.
            for parameter in self.dense:
                parameter.detach().mul_(1 - lr * self.settings.weight_decay)
        for parameter in self.sparse:
            if parameter.grad is not None and not parameter.grad.is_sparse:  # From scoring every entity.
                parameter.grad = parameter.grad.to_sparse(1)
        for optimizer in self.inner:
            for group in optimizer.param_groups:
                group["lr"] = lr * group.get("share", 1)
            optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{place}.{index}.{name}": torch.as_tensor(value, device="cpu")
            for place, optimizer in enumerate(self.inner)
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        states = [optimizer.state_dict() for optimizer in self.inner]
        for key, value in saved.items():
            place, index, name = key.split(".")
            # Sparse Adam counts its steps in a plain integer.
            own = int(value) if not value.is_floating_point() else value.clone()
            states[int(place)]["state"].setdefault(int(index), {})[name] = own
        for optimizer, state in zip(self.inner, states):
            optimizer.load_state_dict(state)
