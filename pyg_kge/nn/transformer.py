"""A post-norm Transformer encoder: plainly over padded sequences, and fast over packed ones."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, TransformerEncoderLayer

from ..kernels.attention import Attention, Sequences, attention_within
from ..kernels.devices import product_dtype
from ..kernels.dropout import dropout
from ..kernels.fusion import Fused
from ..kernels.product import linear


def apply(layer: Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def _after_attention(
    x: Tensor, attended: Tensor, rate: float, hidden_rate: float, *weights: Tensor
) -> Tensor:
    """The half of a layer that treats each token alone. It takes tensors, so as to compile once."""
    out, norm1, linear1, linear2, norm2 = zip(weights[::2], weights[1::2])
    channels = [x.size(1)]
    x = F.layer_norm(x + dropout(linear(attended, *out), rate, True), channels, *norm1)
    fed = linear(dropout(F.gelu(linear(x, *linear1)), hidden_rate, True), *linear2)
    return F.layer_norm(x + dropout(fed, rate, True), channels, *norm2)


_fused_after_attention = Fused(_after_attention, min_size=2**21)


@cache
def _torch_layer(
    channels: int, heads: int, feed_forward: int, rate: float, hidden_rate: float
) -> Module:
    """Returns torch's layer without weights."""
    layer = TransformerEncoderLayer(
        channels, heads, feed_forward, rate, "gelu", batch_first=True, device="meta"
    )
    layer.dropout.p = hidden_rate
    return layer


class Layer(Module):
    def __init__(
        self, channels: int, heads: int, feed_forward: int, dropout: float, hidden_dropout: float
    ) -> None:
        super().__init__()
        self.heads, self.rates = heads, (dropout, hidden_dropout)
        self.query, self.key_value = Linear(channels, channels), Linear(channels, 2 * channels)
        self.out = Linear(channels, channels)
        self.linear1, self.linear2 = Linear(channels, feed_forward), Linear(feed_forward, channels)
        self.norm1, self.norm2 = LayerNorm(channels), LayerNorm(channels)

    def reference(self, x: Tensor, live: Tensor | None) -> Tensor:
        """Runs torch's own layer with these weights, on ``[S, L, d]`` with ``live [S, L]``."""
        layer = _torch_layer(x.size(-1), self.heads, self.linear1.out_features, *self.rates)
        weights = {
            "self_attn.in_proj_weight": torch.cat([self.query.weight, self.key_value.weight]),
            "self_attn.in_proj_bias": torch.cat([self.query.bias, self.key_value.bias]),
            **dict(self.out.named_parameters("self_attn.out_proj")),
        }
        for name in ("linear1", "linear2", "norm1", "norm2"):
            weights |= dict(self.get_submodule(name).named_parameters(name))
        padding = {"src_key_padding_mask": None if live is None else ~live}
        return torch.func.functional_call(layer.train(self.training), weights, x, padding)

    def forward(
        self, x: Tensor, context: Tensor, attention: Attention, reads: int | None
    ) -> Tensor:
        """Updates ``x``: all the tokens ``context [T, d]``, or each sequence's first ``reads``."""
        q = apply(self.query, x).unflatten(1, (self.heads, -1))
        kv = apply(self.key_value, context).unflatten(1, (2, self.heads, -1))
        attended = attention(q, kv, reads).flatten(1)
        parts = self.out, self.norm1, self.linear1, self.linear2, self.norm2
        weights = [tensor for part in parts for tensor in (part.weight, part.bias)]
        rates = self.rates if self.training else (0.0, 0.0)
        return _fused_after_attention(x, attended, *rates, *weights)


class Transformer(Module):
    """``dropout`` falls on the attention weights and on each sub-layer's output, and
    ``hidden_dropout`` inside the feed-forward network.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        feed_forward: int,
        layers: int,
        dropout: float,
        hidden_dropout: float,
    ) -> None:
        super().__init__()
        self.norm, self.dropout = LayerNorm(channels), dropout
        self.layers = ModuleList(
            Layer(channels, heads, feed_forward, dropout, hidden_dropout) for _ in range(layers)
        )

    def reference(self, tokens: Tensor, live: Tensor | None = None) -> Tensor:
        """Takes and returns ``[S, L, d]``. Only the tokens ``live [S, L]`` are attended to."""
        x = self.norm(tokens)
        for layer in self.layers:
            x = layer.reference(x, live)  # type: ignore[operator]
        return x

    def forward(self, tokens: Tensor, reads: int, sequences: Sequences | None = None) -> Tensor:
        """Returns the outputs ``[S, reads, d]`` at each sequence's first positions, and no more.

        Takes ``[S, L, d]``, or ``[T, d]`` with its ``sequences``.
        """
        if sequences is None:
            sequences = Sequences.of_length(len(tokens), tokens.size(1), tokens.device)
            tokens = tokens.flatten(0, 1)
        attention = attention_within(sequences, tokens, self.dropout if self.training else 0.0)
        x = self.norm(tokens).to(product_dtype(tokens))  # Once here, not before each product.
        *inner_layers, last = self.layers
        for layer in inner_layers:
            x = layer(x, x, attention, None)
        read = x.index_select(0, sequences.first_tokens(reads))
        return last(read, x, attention, reads).unflatten(0, (-1, reads))
