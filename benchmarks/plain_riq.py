"""RiQ-KGC, padded, on ``nn.TransformerEncoder``: the oracle, and the timing baseline.

It takes its contexts from the packed model's neighbourhoods, so the two differ in their arithmetic alone.
"""

import torch
import torch.nn.functional as F
from torch import nn

ENCODERS = ("instantiation", "pair_encoder", "decoder")


def hamilton(p, q):  # Eq. 2
    (p0, p1, p2, p3), (q0, q1, q2, q3) = p.chunk(4, -1), q.chunk(4, -1)
    real = p0 * q0 - p1 * q1 - p2 * q2 - p3 * q3
    i = p0 * q1 + p1 * q0 + p2 * q3 - p3 * q2
    j = p0 * q2 - p1 * q3 + p2 * q0 + p3 * q1
    k = p0 * q3 + p1 * q2 - p2 * q1 + p3 * q0
    return torch.cat([real, i, j, k], -1)


class Encoder(nn.Module):
    def __init__(self, packed):
        super().__init__()
        first = packed.layers[0]
        sizes = first.linear1.in_features, first.heads, first.linear1.out_features
        layer = nn.TransformerEncoderLayer(*sizes, first.dropout, "gelu", batch_first=True)
        # The packed model drops only each sub-layer's output, so the baseline does not pay for more.
        layer.self_attn.dropout = layer.dropout.p = 0.0
        self.norm = nn.LayerNorm(sizes[0])
        self.stack = nn.TransformerEncoder(layer, len(packed.layers), enable_nested_tensor=False)

    def forward(self, tokens, padding=None):
        return self.stack(self.norm(tokens), src_key_padding_mask=padding)


class PlainRiQ(nn.Module):
    def __init__(self, packed):
        super().__init__()
        self.__dict__["packed"] = packed  # Read for its settings, and not a submodule.
        self.node_emb = nn.Embedding(*packed.node_emb.weight.shape)
        self.rel_emb = nn.Embedding(*packed.rel_emb.weight.shape)
        self.output = nn.Linear(packed.hidden_channels, packed.hidden_channels)
        for name, parameter in packed.named_parameters(recurse=False):
            self.register_parameter(name, nn.Parameter(torch.empty_like(parameter)))
        for name in ENCODERS:
            if getattr(packed, name) is not None:
                self.add_module(name, Encoder(getattr(packed, name)))
        self.to(packed.node_emb.weight).load_state_dict(self.translate(dict(packed.named_parameters())))

    @staticmethod
    def translate(tensors):
        """Renames the packed model's weights, or its gradients, to this one's."""
        own = {}
        for name, tensor in tensors.items():
            if ".query." in name:
                tensor = torch.cat([tensor, tensors[name.replace("query", "key_value")]])
            if ".key_value." not in name:
                name = name.replace(".query.", ".self_attn.in_proj_").replace(".out.", ".self_attn.out_proj.")
                own[name.replace(".layers.", ".stack.layers.")] = tensor
        return own

    def rotations(self, head, rel, target):  # Eq. 4
        packed, e_s, e_r = self.packed, self.node_emb(head), self.rel_emb(rel)
        if packed.ablation == "w/o-Q":
            return [e_s] * 3
        if packed.ablation == "w/o-R":
            return [hamilton(e_s, e_r)]
        tokens = [torch.zeros_like(e_s), torch.zeros_like(e_s), e_s, e_r]
        if packed.ablation is None:
            hops = (
                x.split(packed.neighborhoods.hop_sizes, 1) for x in packed.neighborhoods.far_hops(head, rel, target)
            )
            for entity, live in zip(*hops):
                total = (self.node_emb(entity.clamp(min=0)) * live[..., None]).sum(1)
                tokens.append(total / live.sum(1, keepdim=True).clamp(min=1))
        flags = self.instantiation(torch.stack(tokens, 1) + self.instantiation_types[: len(tokens)])
        return [hamilton(e_s, relation) for relation in (e_r, flags[:, 0], flags[:, 1])]

    def decode(self, head, rel, target=None, shown=None):
        packed, adjacency = self.packed, self.packed.neighborhoods.adjacency
        edge, live = packed.neighborhoods.first_hop(head, rel, target, packed.num_neighbors)
        front = (~live).argsort(dim=1, stable=True)[:, : packed.num_neighbors]
        edge, live = edge.gather(1, front), live.gather(1, front)
        if self.training and packed.neighbor_dropout:
            live = live & (torch.rand(live.shape, device=live.device) >= packed.neighbor_dropout)

        shown = head if shown is None else shown
        masked = (shown == packed.num_nodes)[:, None]
        source = torch.where(masked, self.mask_token, self.node_emb(shown.clamp(max=packed.num_nodes - 1)))
        entities = torch.cat([source[:, None], self.node_emb(adjacency.neighbor[edge])], 1)
        relations = self.rel_emb(torch.cat([rel[:, None], adjacency.rel[edge]], 1))
        pairs = F.dropout(torch.stack([entities, relations], 2), packed.embedding_dropout, self.training)
        pairs = (F.pad(pairs, (0, 0, 1, 0)) + self.pair_types).flatten(0, 1)
        m_n = self.pair_encoder(pairs)[:, 0].view_as(entities)  # Eq. 5

        m_q, types = torch.stack(self.rotations(head, rel, target), 1), self.decoder_types
        flag = types[:1].expand(len(head), 1, -1)
        m_m = torch.cat([flag, m_n[:, :1] + types[1], m_n[:, 1:] + types[5], m_q + types[2 : 2 + m_q.size(1)]], 1)
        decoded = self.decoder(m_m, F.pad(~live, (2, m_q.size(1))))  # Eq. 6
        return self.output(decoded[:, 0]), decoded[:, 1]  # Eq. 7

    def forward(self, head, rel):  # Eq. 8
        return self.decode(head, rel)[0] @ self.node_emb.weight.T

    def loss(self, head, rel, tail):  # Eqs. 9 to 11
        packed = self.packed
        source, target = torch.cat([head, tail]), torch.cat([tail, head])
        rel = torch.cat([rel, rel + packed.num_relations])
        shown, recover = packed.noisy_source(source)
        e_o, e_pred = self.decode(source, rel, target, shown)
        table = F.dropout(self.node_emb.weight, packed.embedding_dropout, self.training)
        smoothing = packed.objective.label_smoothing
        loss = F.cross_entropy(e_o @ table.T, target, label_smoothing=smoothing)
        recovery = F.cross_entropy(e_pred[recover] @ table.T, source[recover], label_smoothing=smoothing)
        penalty = self.node_emb(source).square().sum(1).mean()
        return loss + packed.recovery_weight * recovery + packed.objective.regularization * penalty
