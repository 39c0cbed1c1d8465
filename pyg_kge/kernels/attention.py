"""Attention within each of many short sequences, whose tokens are packed end to end."""

import math
import threading
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .devices import is_host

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


def attention_within(sequences: Sequences) -> Attention:
    """Prepares the masks, which all the layers of a Transformer share."""
    return _Padded(sequences) if is_host(sequences.start.device) else _Tiled(sequences)


def _attend(q: Tensor, kv: Tensor, mask: Tensor | None) -> Tensor:
    """Takes ``q [groups, L, heads, c]`` and ``kv [groups, L', 2, heads, c]``."""
    q, k, v = (x.transpose(1, 2) for x in (q, *kv.unbind(2)))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).transpose(1, 2).flatten(0, 1)


class _Padded:
    """Gives each sequence a row of its own, which is the least arithmetic. There is no filler."""

    def __init__(self, sequences: Sequences) -> None:
        sequence, start, longest, uniform = sequences
        self.shape = len(start), longest
        self.cell: Tensor | None = None
        self.mask: Tensor | None = None
        if not uniform:
            column = torch.arange(len(sequence), device=start.device) - start[sequence]
            self.cell = sequence * longest + column
            lengths = sequence.bincount(minlength=len(start))
            self.mask = torch.arange(longest, device=start.device) < lengths[:, None, None, None]

    def _pad(self, tokens: Tensor) -> Tensor:
        if self.cell is not None:
            cells = tokens.new_zeros(math.prod(self.shape), *tokens.shape[1:])
            tokens = cells.index_copy_(0, self.cell, tokens)
        return tokens.unflatten(0, self.shape)

    def __call__(self, q: Tensor, kv: Tensor, reads: int | None) -> Tensor:
        if reads:
            return _attend(q.unflatten(0, (-1, reads)), self._pad(kv), self.mask)
        attended = _attend(self._pad(q), self._pad(kv), self.mask)
        return attended if self.cell is None else attended.index_select(0, self.cell)


class _Tiled:
    """Cuts the tokens into tiles as they lie, and masks other sequences. Every shape is fixed.

    Uniform sequences fill a tile exactly. Others can cross into the next, so there a tile attends
    to a band of three.
    """

    def __init__(self, sequences: Sequences) -> None:
        self.sequences, self.banded = sequences, not sequences.uniform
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
        with _CHOOSING_BACKENDS, sdpa_kernel(_BACKENDS):
            attended = _attend(self._tiles(q), self._in_reach(self._tiles(kv)), self.mask)
        return attended[: len(kv)] if read is None else attended.index_select(0, read)
