"""A post-norm Transformer encoder over packed sequences, of which only the first tokens are read."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList

from ..data.triples import expand_ranges
from .kernels.dropout import dropout
from .kernels.product import linear


def apply(layer: Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def _pad(tokens: Tensor, start: Tensor, length: int) -> tuple[Tensor, Tensor | None]:
    """Returns ``[S, length, ...]``, and each token's place in it unless nothing was added."""
    count = len(start) - 1
    if len(tokens) == count * length:
        return tokens.unflatten(0, (count, length)), None
    corner = torch.arange(count, device=start.device) * length
    place = expand_ranges(corner, corner + start.diff(), len(tokens))[1]
    padded = tokens.new_zeros(count * length, *tokens.shape[1:]).index_copy_(0, place, tokens)
    return padded.unflatten(0, (count, length)), place


def attend(q: Tensor, kv: Tensor, q_start: Tensor, kv_start: Tensor, lengths: tuple[int, int]) -> Tensor:
    """Lets the queries ``q [T, heads, c]`` of each sequence attend to its keys and values ``kv [T', 2, heads, c]``.

    Sequence ``s`` is ``start[s]:start[s + 1]`` in each; ``lengths`` bounds the two.
    """
    (queries, place), (pairs, padded) = _pad(q, q_start, lengths[0]), _pad(kv, kv_start, lengths[1])
    mask = None if padded is None else torch.arange(lengths[1], device=q.device) < kv_start.diff()[:, None, None, None]
    q, k, v = (x.transpose(1, 2) for x in (queries, *pairs.unbind(2)))
    out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask).transpose(1, 2).flatten(0, 1)
    return out if place is None else out.index_select(0, place)


class PackedLayer(Module):
    def __init__(self, channels: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key_value = Linear(channels, channels), Linear(channels, 2 * channels)
        self.out = Linear(channels, channels)
        self.linear1, self.linear2 = Linear(channels, feed_forward), Linear(feed_forward, channels)
        self.norm1, self.norm2 = LayerNorm(channels), LayerNorm(channels)

    def forward(
        self, x: Tensor, context: Tensor, start: Tensor, context_start: Tensor, lengths: tuple[int, int]
    ) -> Tensor:
        q = apply(self.query, x).unflatten(1, (self.heads, -1))
        kv = apply(self.key_value, context).unflatten(1, (2, self.heads, -1))
        attended = apply(self.out, attend(q, kv, start, context_start, lengths).flatten(1))
        x = self.norm1(x + dropout(attended, self.dropout, self.training))
        fed = apply(self.linear2, F.gelu(apply(self.linear1, x)))
        return self.norm2(x + dropout(fed, self.dropout, self.training))


class PackedEncoder(Module):
    def __init__(self, channels: int, heads: int, feed_forward: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.norm = LayerNorm(channels)
        self.layers = ModuleList(PackedLayer(channels, heads, feed_forward, dropout) for _ in range(layers))

    def forward(self, tokens: Tensor, reads: int, start: Tensor | None = None, longest: int = 0) -> Tensor:
        """Returns the outputs ``[S, reads, d]`` at each sequence's first positions.

        Takes ``[S, L, d]``, or ``[T, d]`` with sequence ``s`` at ``start[s]:start[s + 1]``.
        """
        if start is None:
            longest = tokens.size(1)
            start = torch.arange(len(tokens) + 1, device=tokens.device) * longest
            tokens = tokens.flatten(0, 1)
        x = self.norm(tokens)
        if torch.is_autocast_enabled(x.device.type):  # Once here, not before each product.
            x = x.to(torch.get_autocast_dtype(x.device.type))
        *inner, last = self.layers
        for layer in inner:
            x = layer(x, x, start, start, (longest, longest))
        read = x.index_select(0, (start[:-1, None] + torch.arange(reads, device=x.device)).flatten())
        read_start = torch.arange(len(start), device=x.device) * reads
        return last(read, x, read_start, start, (reads, longest)).unflatten(0, (-1, reads))
