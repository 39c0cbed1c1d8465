"""``torch.compile`` for a few small functions, where a GPU's work repays the wait for it."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

COMPILED_TYPES = ("cuda",)


class Fused:
    """Compiles a function for training steps whose first argument has ``min_size`` elements.

    Compiling takes seconds, and needs Triton and a C compiler. Without them it runs as written.
    """

    def __init__(self, function: Callable[..., Tensor], min_size: int) -> None:
        self.function, self.min_size = function, min_size
        self.compiled: Callable[..., Tensor] | None = None
        self.failed = False

    def __call__(self, x: Tensor, *arguments: Any) -> Tensor:
        worthwhile = x.device.type in COMPILED_TYPES and x.numel() >= self.min_size
        if self.failed or not worthwhile or not torch.is_grad_enabled():
            return self.function(x, *arguments)
        try:
            self.compiled = self.compiled or torch.compile(self.function, dynamic=True)
            # Otherwise a rate would become a CPU tensor, whose copy a CUDA graph cannot record.
            with torch._dynamo.config.patch(specialize_float=True):
                return self.compiled(x, *arguments)
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, RuntimeError) as error:
            self.failed = True
            warnings.warn(f"{self.function.__name__} runs uncompiled: {error}", stacklevel=2)
            return self.function(x, *arguments)
