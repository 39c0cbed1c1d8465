"""Plain versions of the models, to time ours against. They run the reference equations."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import MessagePassing, kge
from torch_geometric.nn.kge.loader import KGTripletLoader

from pyg_kge.data.triples import with_inverses
from pyg_kge.nn import CoPE, RiQKGC, cope, riq_kgc


class LiteralCoPE(CoPE):
    """Scores each triple by itself, as the paper's Algorithm 1 and PyG's models do."""

    def loader(self, *triples, **options):
        return KGTripletLoader(*triples, **options)

    def forward(self, *triples):
        return cope.reference_score(self, *torch.broadcast_tensors(*triples))

    def loss(self, *triples):  # Eq. 14
        source, rel, target = with_inverses(*triples, self.num_relations)
        shape = len(target), self.objective.negatives
        drawn = torch.randint(self.num_nodes, shape, device=target.device)
        scores = self(source[:, None], rel[:, None], torch.cat([target[:, None], drawn], 1))
        labels = torch.zeros_like(scores)
        labels[:, 0] = 1
        return F.binary_cross_entropy_with_logits(scores, labels)


class BroadcastCoPE(LiteralCoPE):
    """Computes a query's side once for all its negatives: the first thing one would optimise."""

    def forward(self, *triples):
        return cope.reference_score(self, *triples)


class EagerCoPE(CoPE):
    """A subclass is never replayed from a CUDA graph."""


class PlainRiQ(RiQKGC):
    def loss(self, *triples):
        return riq_kgc.reference_loss(self, *triples)


class PlainComplEx(kge.ComplEx):
    """The usual hand-written softmax over all entities, with reciprocal relations."""

    def loss(self, *triples):
        head, rel, tail = with_inverses(*triples, self.num_relations // 2)
        h_re, h_im = self.node_emb(head), self.node_emb_im(head)
        r_re, r_im = self.rel_emb(rel), self.rel_emb_im(rel)
        query = torch.cat([h_re * r_re - h_im * r_im, h_re * r_im + h_im * r_re], 1)
        table = torch.cat([self.node_emb.weight, self.node_emb_im.weight], 1)
        return F.cross_entropy(query @ table.T, tail)


def with_weights_of(model, cls, graph):
    """Returns an instance of a subclass, with a model's arguments, weights and objective."""
    copy = cls.for_weights(graph, model.state_dict(), **model.arguments())
    copy.to(model.node_emb.weight).load_state_dict(model.state_dict())
    copy.objective = model.objective
    return copy


class _BellmanFordLayer(MessagePassing):
    def __init__(self, num_relations, channels):
        super().__init__(aggr="sum", node_dim=0)
        self.relations = torch.nn.Embedding(2 * num_relations, channels)
        self.lin, self.norm = torch.nn.Linear(2 * channels, channels), torch.nn.LayerNorm(channels)

    def forward(self, x, boundary, edge_index, edge_type):
        sums = self.propagate(edge_index, x=x, edge_type=edge_type) + boundary
        return x + self.norm(self.lin(torch.cat([x, sums], -1))).relu()

    def message(self, x_j, edge_type):
        return x_j * self.relations(edge_type)[:, None]


class PlainNBFNet(torch.nn.Module):
    """NBFNet in its cheapest form, with sums and DistMult messages, over every edge."""

    def __init__(self, graph, channels, num_layers):
        super().__init__()
        self.num_nodes, self.num_relations = graph.num_nodes, graph.num_relations
        edges = with_inverses(*graph.triples("train"), self.num_relations)
        self.register_buffer("edges", torch.stack(edges))
        self.query = torch.nn.Embedding(2 * self.num_relations, channels)
        layers = (_BellmanFordLayer(self.num_relations, channels) for _ in range(num_layers))
        self.layers, self.readout = torch.nn.ModuleList(layers), torch.nn.Linear(channels, 1)

    def loader(self, *triples, **options):
        return KGTripletLoader(*triples, **options)

    def loss(self, *triples):
        source, rel, target = with_inverses(*triples, self.num_relations)
        pairs = self.edges[0] * self.num_nodes + self.edges[2]
        edges = self.edges[:, ~torch.isin(pairs, source * self.num_nodes + target)]
        x = boundary = F.one_hot(source, self.num_nodes).T[..., None] * self.query(rel)
        for layer in self.layers:
            x = layer(x, boundary, edges[::2], edges[1])
        return F.cross_entropy(self.readout(x)[..., 0].T, target)
