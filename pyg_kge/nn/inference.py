"""Scoring without training, and the one owner of whatever is cached meanwhile.

A cache belongs to one ``with inference(model)`` block of one thread. Nothing is kept on the model
or between calls, because a change of weights cannot be detected: fused optimisers and ``.data``
leave no trace.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch.nn import Module

from ..kernels.devices import device_of, full_precision

T = TypeVar("T")

_cache: ContextVar[dict[tuple[Module, str], Any] | None] = ContextVar("cache", default=None)
# How many blocks are holding each module out of training mode.
_held: Counter[Module] = Counter()
_held_lock = threading.Lock()


@contextmanager
def _evaluation_mode(model: Module) -> Iterator[None]:
    """Modules that were training go back to it when the last thread has done with them."""
    with _held_lock:
        modules = [module for module in model.modules() if module.training or module in _held]
        for module in modules:
            _held[module] += 1
            module.training = False
    try:
        yield
    finally:
        with _held_lock:
            for module in modules:
                _held[module] -= 1
                if not _held[module]:
                    del _held[module]
                    module.training = True


@contextmanager
def inference(model: Module) -> Iterator[None]:
    """Evaluation mode, in full precision and without gradients, with a cache of its own."""
    token = _cache.set({})
    try:
        with _evaluation_mode(model), torch.no_grad(), full_precision(device_of(model)):
            yield
    finally:
        _cache.reset(token)


def in_inference() -> bool:
    return _cache.get() is not None


def cached(model: Module, name: str, compute: Callable[[], T]) -> T:
    """Computes something that depends on the weights alone, once in an :func:`inference` block."""
    cache = _cache.get()
    if cache is None:
        return compute()
    if (model, name) not in cache:
        cache[model, name] = compute()
    return cache[model, name]
