"""Quaternions, stored as four consecutive blocks of the last dimension."""

import torch
from torch import Tensor


def hamilton(p: Tensor, q: Tensor) -> Tensor:
    r"""Eq. 2 of the RiQ-KGC paper: :math:`p \otimes q`."""
    (a, b, c, d), (w, x, y, z) = p.chunk(4, -1), q.chunk(4, -1)
    parts = (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )
    return torch.cat(parts, -1)


def normalize(q: Tensor) -> Tensor:
    """Scales each quaternion to length 1, so that multiplying by it is a pure rotation."""
    parts = q.unflatten(-1, (4, -1))
    return (parts * ((parts * parts).sum(-2, keepdim=True) + 1e-24).rsqrt()).flatten(-2)
