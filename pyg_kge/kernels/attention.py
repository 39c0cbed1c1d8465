"""Attention within each of many short sequences, whose tokens are packed end to end."""

import math
import threading
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .devices import is_host
from .dropout import dropout
from .short_attention import short_attention

# A GPU's attention kernels pay for whole tiles of this many tokens.
TILE = 64
# All but cuDNN, which plans anew for each shape, at far more than the cost of the work.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# The choice holds for the whole process until it is undone, so threads must undo it in turn.
_CHOOSING_BACKENDS = threading.Lock()


class Sequences(NamedTuple):
    """``T`` tokens in ``S`` sequences. Tokens after the last one are filler, and numbered ``S``."""

    sequence: Tensor  # [T]
    start: Tensor  # [S]
    longest: int  # No sequence has more tokens.
    uniform: bool = False  # Each has exactly that many.

    @classmethod
    def of_length(cls, count: int, length: int, device: torch.device) -> "Sequences":
        positions = torch.arange(count * length, device=device)
        return cls(positions // length, positions[::length], length, uniform=True)

    def first_tokens(self, count: int) -> Tensor:
        """Returns the positions ``[S * count]`` of each sequence's first tokens."""
        return (self.start[:, None] + torch.arange(count, device=self.start.device)).flatten()


class Attention(Protocol):
    def __call__(self, q: Tensor, kv: Tensor, reads: int | None) -> Tensor:
        """Takes ``kv [T, 2, heads, c]``, and returns the shape of ``q [?, heads, c]``.

        ``q`` has every token, or with ``reads`` only that many first tokens of each sequence.
        """


def attention_within(sequences: Sequences, tokens: Tensor, rate: float) -> Attention:
    """Prepares what all the layers of a Transformer share. ``rate`` is the weights' dropout."""
    if is_host(tokens.device) and tokens.dtype != torch.float64:
        return _Looped(sequences, rate)
    return _Tiled(sequences, rate)


class _Looped:
    """Visits each sequence in turn, which is the least arithmetic. There is no filler."""

    def __init__(self, sequences: Sequences, rate: float) -> None:
        self.bounds = F.pad(sequences.start, (0, 1), value=len(sequences.sequence))
        self.longest, self.rate = sequences.longest, rate

    def __call__(self, q: Tensor, kv: Tensor, reads: int | None) -> Tensor:
        q_bounds = reads * torch.arange(len(self.bounds), device=q.device) if reads else self.bounds
        ones = torch.ones(*q.shape[:2], self.longest, dtype=torch.float32, device=q.device)
        keep = dropout(ones, self.rate, training=True)
        return short_attention(q.float(), kv.float(), q_bounds, self.bounds, keep).to(q.dtype)


class _Tiled:
    """Cuts the tokens into tiles as they lie, and masks other sequences. Every shape is fixed.

    Uniform sequences fill a tile exactly. Others can cross into the next, so there a tile attends
    to a band of three.
    """

    def __init__(self, sequences: Sequences, rate: float) -> None:
        self.sequences, self.banded, self.rate = sequences, not sequences.uniform, rate
        if self.banded:
            self.tile = TILE * math.ceil(sequences.longest / TILE)
        else:
            together = 2 ** int(math.log2(max(1, TILE // sequences.longest)))
            self.tile = together * sequences.longest
        numbers = self._tiles(sequences.sequence + 1)  # Padding is 0, and attends to itself.
        self.mask = numbers[:, None, :, None] == self._in_reach(numbers)[:, None, None, :]

    def _tiles(self, tokens: Tensor) -> Tensor:
        if missing := -len(tokens) % self.tile:
            tokens = torch.cat([tokens, tokens.new_zeros(missing, *tokens.shape[1:])])
        return tokens.unflatten(0, (-1, self.tile))

    def _in_reach(self, tiles: Tensor) -> Tensor:
        if not self.banded:
            return tiles
        edge = torch.zeros_like(tiles[:1])
        padded = torch.cat([edge, tiles, edge])
        return torch.cat([padded[:-2], tiles, padded[2:]], 1)

    def __call__(self, q: Tensor, kv: Tensor, reads: int | None) -> Tensor:
        read = self.sequences.first_tokens(reads) if reads else None
        if read is not None:
            q = q.new_zeros(len(kv), *q.shape[1:]).index_copy(0, read, q)
        tiles = self._tiles(q), *self._in_reach(self._tiles(kv)).unbind(2)
        queries, keys, values = (tile.transpose(1, 2) for tile in tiles)
        with _CHOOSING_BACKENDS, sdpa_kernel(_BACKENDS):
            attended = F.scaled_dot_product_attention(queries, keys, values, self.mask, self.rate)
        attended = attended.transpose(1, 2).flatten(0, 1)
        return attended[: len(kv)] if read is None else attended.index_select(0, read)
