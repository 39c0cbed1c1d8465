"""CoPE and CoEE as their paper writes them, equation by equation: the oracle, and the timing baseline."""

import torch
import torch.nn.functional as F
from torch_geometric.nn.kge import KGEModel


def norm(x):
    return x.norm(dim=-1, keepdim=True).clamp(min=1e-15)


def mobius_add(x, y, k):  # Eq. 4
    xy, xx, yy = ((a * b).sum(-1, keepdim=True) for a, b in ((x, y), (x, x), (y, y)))
    return ((1 + 2 * k * xy + k * yy) * x + (1 - k * xx) * y) / (1 + 2 * k * xy + k**2 * xx * yy)


def artanh(x):
    return x.clamp(max=1 - torch.finfo(x.dtype).eps).atanh()


def distance(x, y, k):  # Eq. 5
    return 2 / k**0.5 * artanh(k**0.5 * norm(mobius_add(-x, y, k))).squeeze(-1)


def log0(x, k):  # Eq. 6
    length = k**0.5 * norm(x)
    return artanh(length) * x / length


def exp0(x, k):  # Eq. 7
    length = k**0.5 * norm(x)
    return length.tanh() * x / length


class LiteralCoPE(KGEModel):
    """``variant`` is None, "A", "C", "M", or "E" for CoEE.

    The loss scores each triple by itself, as the paper's Algorithm 1 and PyG's models do. With ``broadcast``,
    a query's side is computed once for all its negatives, which is the first thing that one would optimise.
    """

    broadcast = False

    def __init__(self, num_nodes, num_relations, hidden_channels, variant=None, curvature=1.0, negatives=50):
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.variant, self.curvature, self.negatives = variant, curvature, negatives
        self.rel_emb = torch.nn.Embedding(2 * num_relations, 2 * hidden_channels)
        self.lin = torch.nn.Linear(2 * hidden_channels, hidden_channels)
        self.head_bias = torch.nn.Parameter(torch.zeros(num_nodes))
        self.tail_bias = torch.nn.Parameter(torch.zeros(num_nodes))
        for weight in (self.node_emb.weight, self.rel_emb.weight, self.lin.weight):
            torch.nn.init.xavier_normal_(weight)
        torch.nn.init.zeros_(self.lin.bias)

    @staticmethod
    def translate(tensors):
        """Renames our model's weights, or its gradients, to this one's."""
        own = {name: x for name, x in tensors.items() if "lin." not in name and name != "log_curvature"}
        if "rel_lin.bias" in tensors:
            own["lin.weight"] = torch.cat([tensors["entity_lin.weight"], tensors["rel_lin.weight"]], 1)
            own["lin.bias"] = tensors["rel_lin.bias"]
        return own

    @classmethod
    def like(cls, model):
        variant, curvature = getattr(model, "variant", "E"), getattr(model, "initial_curvature", 1.0)
        literal = cls(model.num_nodes, model.num_relations, model.hidden_channels, variant, curvature)
        literal.to(model.node_emb.weight).load_state_dict(cls.translate(model.state_dict()), strict=variant != "A")
        return literal

    def project(self, h, q):  # Eq. 11
        k = self.curvature
        return exp0(F.relu(self.lin(torch.cat(torch.broadcast_tensors(log0(h, k), log0(q, k)), -1))), k)

    def forward(self, head_index, rel_type, tail_index):
        e_s, r, e_o, k = self.node_emb(head_index), self.rel_emb(rel_type), self.node_emb(tail_index), self.curvature
        biases = self.head_bias[head_index] + self.tail_bias[tail_index]
        if self.variant == "E":  # Eq. 9
            r_s, r_o = r.chunk(2, -1)
            return biases - (F.relu(self.lin(torch.cat([e_s, r_s], -1))) - (e_o + r_o)).square().sum(-1)
        h_s, h_o, (q_s, q_o) = exp0(e_s, k), exp0(e_o, k), exp0(r, k).chunk(2, -1)  # Eq. 10
        x = mobius_add(h_s, q_s, k) if self.variant == "A" else self.project(h_s, q_s)  # Eq. 18
        if self.variant == "C":  # Eq. 19
            y = self.project(h_o, q_o)
        elif self.variant == "M":
            y = exp0(log0(h_o, k) * log0(q_o, k), k)
        else:  # Eq. 12
            y = mobius_add(h_o, q_o, k)
        return biases - distance(x, y, k) ** 2  # Eq. 13

    def loss(self, head_index, rel_type, tail_index):  # Eq. 14
        source, target = torch.cat([head_index, tail_index]), torch.cat([tail_index, head_index])
        rel = torch.cat([rel_type, rel_type + self.num_relations])
        drawn = torch.randint(self.num_nodes, (len(target), self.negatives), device=target.device)
        triples = source[:, None], rel[:, None], torch.cat([target[:, None], drawn], 1)
        scores = self(*(triples if self.broadcast else torch.broadcast_tensors(*triples)))
        labels = torch.zeros_like(scores)
        labels[:, 0] = 1
        return F.binary_cross_entropy_with_logits(scores, labels)
