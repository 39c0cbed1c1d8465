"""Fits a few coefficients by L-BFGS."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def minimize(
    loss: Callable[..., Tensor], starts: Sequence[Tensor], data: Sequence[Tensor], iterations: int
) -> list[Tensor]:
    """Returns the values that minimise ``loss(*values, *data)``, even where gradients are off."""
    with torch.inference_mode(False), torch.enable_grad():
        values = [start.clone().requires_grad_() for start in starts]
        data = [tensor.clone() for tensor in data]  # Autograd refuses tensors from inference mode.
        optimizer = torch.optim.LBFGS(values, max_iter=iterations, line_search_fn="strong_wolfe")

        def evaluate() -> Tensor:
            optimizer.zero_grad()
            value = loss(*values, *data)
            value.backward()
            return value

        optimizer.step(evaluate)
    return [value.detach() for value in values]
