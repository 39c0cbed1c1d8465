"""Plain versions of the models, to time ours against. They run the reference equations."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import kge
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
