"""RiQ-KGC: quaternion rotation by relations instantiated from multi-hop neighbourhoods.

The paper's equations come first, on padded tensors. ``riq_fast.py`` gives the same numbers packed,
and ``riq_weights.py`` holds the parameters. Every token has its type's vector added, and a flag
such as CLS is that vector alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from ..data.neighborhoods import FarHops
from ..data.triples import with_inverses
from ..kernels.indexing import Candidates
from . import riq_fast
from .objective import Objective
from .riq_fast import RiQQuery
from .riq_weights import RiQWeights


def hop_means(model: "RiQKGC", far: FarHops) -> Tensor:
    """Section 3.2: the mean embeddings ``[B, 3, d]`` of hops 2, 3 and 4; zero for an empty hop."""
    if not model.uses.far_hops:
        return model.mask_token.new_zeros(len(far.live), 0, model.hidden_channels)
    entities, visible = far
    means = []
    for entity, live in zip(entities.split(model.hop_sizes, 1), visible.split(model.hop_sizes, 1)):
        total = (model.node_emb(entity.clamp(min=0)) * live[..., None]).sum(1)
        means.append(total / live.sum(1, keepdim=True).clamp(min=1))
    return torch.stack(means, 1)


def rotations(model: "RiQKGC", e_s: Tensor, hops: Tensor, rel: Tensor) -> Tensor:
    """Eq. 4: M_q, the source rotated by the relation and by T_r's two instances of it."""
    e_r = model.rel_emb(rel)
    if not model.uses.rotation:
        return torch.stack([e_s, e_s, e_s], 1)
    relations = [e_r]
    if model.uses.instantiation:
        flag = torch.zeros_like(e_s)
        tokens = torch.stack([flag, flag, e_s, e_r, *hops.unbind(1)], 1)
        outputs = model.instantiation.reference(
            tokens + model.instantiation_types[: tokens.size(1)]
        )
        relations += [outputs[:, 0], outputs[:, 1]]
    return torch.stack([model.rotate(e_s, relation) for relation in relations], 1)


def neighbor_matrix(
    model: "RiQKGC", e_s: Tensor, head: Tensor, rel: Tensor, target: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Eq. 5: M_n, T_n's flag for the source and for each neighbour. Also which of those exist."""
    adjacency = model.neighborhoods.adjacency
    edge, live = model.first_hop(head, rel, target)
    live_first = (~live).argsort(dim=1, stable=True)[:, : model.first_hop_size]
    edge, live = edge.gather(1, live_first), live.gather(1, live_first)

    entities = torch.cat([e_s[:, None], model.node_emb(adjacency.neighbor[edge])], 1)
    relations = model.rel_emb(torch.cat([rel[:, None], adjacency.rel[edge]], 1))
    tokens = torch.stack([torch.zeros_like(entities), entities, relations], 2) + model.pair_types
    tokens = F.dropout(tokens, model.embedding_dropout, model.training)
    return model.pair_encoder.reference(tokens.flatten(0, 1))[:, 0].view_as(entities), live


def decode(
    model: "RiQKGC", e_s: Tensor, head: Tensor, rel: Tensor, target: Tensor | None, far: FarHops
) -> tuple[Tensor, Tensor]:
    """Eqs. 6 and 7: returns e_o and e_pred. Where ``e_s`` is masked, only the context is left."""
    m_n, live = neighbor_matrix(model, e_s, head, rel, target)
    hops = hop_means(model, far)
    m_q, types = rotations(model, e_s, hops, rel), model.decoder_types
    flag = types[:1].expand(len(head), 1, -1)
    source, neighbors = m_n[:, :1] + types[1], m_n[:, 1:] + types[5]
    m_m = torch.cat([flag, source, neighbors, m_q + types[2 : 2 + m_q.size(1)]], 1)  # Eq. 6
    m_m = F.dropout(m_m, model.dropout, model.training)
    outputs = model.decoder.reference(m_m, F.pad(live, (2, m_q.size(1)), value=True))
    e_o = model.output(outputs[:, 0])  # Eq. 7
    return model.with_shortcut(e_o, e_s, rel), outputs[:, 1]


def similarity(
    model: "RiQKGC", e_o: Tensor, table: Tensor, head: Tensor, rel: Tensor, far: FarHops
) -> Tensor:
    """Eq. 8: the inner product with every entity, ``[B, N]``, and any of our biases."""
    scores = e_o @ table.T
    scores.scatter_add_(1, head[:, None], model.loop_scores(rel)[:, None])
    return scores.scatter_add_(1, far.entity.long().clamp(min=0), model.hop_scores(rel, far.live))


def reference_scores(model: "RiQKGC", head: Tensor, rel: Tensor) -> Tensor:
    """Eqs. 4 to 8, for all entities. ``model.score`` gives the same numbers faster."""
    far = model.far_hops(head, rel, None)
    e_o, _ = decode(model, model.node_emb(head), head, rel, None, far)
    return similarity(model, e_o, model.node_emb.weight, head, rel, far)


def reference_loss(model: "RiQKGC", head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
    """Eqs. 9 to 11. ``model.loss`` gives the same number faster."""
    source, rel, target = with_inverses(head, rel, tail, model.num_relations)
    e_s, recovers = model.noisy_source(model.node_emb(source))
    far = model.far_hops(source, rel, target)
    e_o, e_pred = decode(model, e_s, source, rel, target, far)
    table = F.dropout(model.node_emb.weight, model.embedding_dropout, model.training)
    smoothing = model.objective.label_smoothing

    scores = similarity(model, e_o, table, source, rel, far)
    loss_out = F.cross_entropy(scores, target, label_smoothing=smoothing)  # Eq. 9
    scores = e_pred[recovers] @ table.T
    loss_pred = F.cross_entropy(scores, source[recovers], label_smoothing=smoothing)  # Eq. 10
    norm = model.node_emb(source).square().sum(1).mean()
    norm = norm + model.output_penalty * e_o.square().sum(1).mean()  # Ours; 0 in the paper.
    beta, gamma = model.recovery_weight, model.objective.regularization
    return loss_out + beta * loss_pred + gamma * norm  # Eq. 11


class RiQKGC(RiQWeights[RiQQuery]):
    r"""RiQ-KGC (relation instantiation in quaternion space), by default at its paper's size.

    .. math::
        M_q = e_s \otimes [e_r, T_r(e_s, e_r, \text{hops 2 to 4})], \quad
        \phi = \langle W\, T_m(T_n(\text{source}, \text{first hop}), M_q) + b,\ e_i \rangle

    Args:
        num_nodes, num_relations: The graph's sizes.
        hidden_channels: The dimension, a multiple of 4.
        edge_index, edge_type: The training triples, and no others. ``from_graph`` passes them.
        layers: The depths of T_r, T_n and T_m.
        heads: The attention heads of each layer.
        feed_forward: The hidden width of each layer; ``4 * hidden_channels`` by default.
        num_neighbors: First-hop neighbours a query. Training draws them anew at each step.
        neighbor_dropout: The fraction of them that training drops.
        hop_sizes: Entities sampled from hops 2, 3 and 4.
        dropout: Dropout in the Transformers, and on T_m's inputs.
        embedding_dropout: Dropout on T_n's inputs and on the candidates.
        source_noise: How often training masks the source, replaces it, or keeps it but still
            recovers it.
        recovery_weight: The weight of recovering the source, in the loss.
        normalize: Not in the paper: rotates by unit quaternions.
        loop_bias: Not in the paper: a bias for each relation, where ``tail == head``.
        shortcut: Not in the paper: adds one more rotation of the source straight to the output.
        ablation: ``"w/o-allN"``, ``"w/o-234N"``, ``"w/o-Q"`` or ``"w/o-R"``.
        sampler: ``"powers"`` or ``"neighbor_loader"``. ``None`` leaves hops 2 to 4 empty, for
            ``load_state_dict`` to fill.
        hide_pairs: Hides every edge between a training query's two entities.
        hide_twins: Hides the edges that state its fact again. ``from_graph`` and ``fit`` decide
            both, unless they are given.
        sparse: Not supported.
        route_dropout: Not in the paper: the fraction of the routes to hops 2 to 4 that training
            drops.
        output_penalty: Not in the paper: the weight of e_o's squared norm in the regulariser.
        hop_bias: Not in the paper: a bias for each relation and each of hops 2 to 4, which a tail
            gets for each sampled route that ends at it.

    Example:
        >>> graph = datasets.load("example")
        >>> model = RiQKGC.from_graph(graph, hidden_channels=32, layers=(1, 1, 1))
        >>> model.loss(*graph.triples("train")).backward()
    """

    objective = Objective(regularization=0.1)
    fixed_shapes = True

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> RiQQuery:
        return riq_fast.encode(self, head, rel, target)

    def score(self, query: RiQQuery, candidates: Candidates = slice(None)) -> Tensor:
        return riq_fast.score(self, query, candidates)

    def query_loss(self, query: RiQQuery, target: Tensor) -> Tensor:
        if query.recovers is None or not self.recovery_weight:
            return super().query_loss(query, target)
        return riq_fast.loss_with_recovery(self, query, target)

    def penalty(self, query: RiQQuery) -> Tensor:
        output_norm = query.vector.float().square().sum(1).mean()
        return super().penalty(query) + self.output_penalty * output_norm

    def can_be_captured(self) -> bool:
        return self.training and super().can_be_captured()

    def fine_tuning_stages(self) -> list[tuple[list[Parameter], float]]:
        """The paper's two: with the embeddings frozen, and then the last layer alone."""
        embeddings = {self.node_emb.weight, self.rel_emb.weight}
        networks = [parameter for parameter in self.parameters() if parameter not in embeddings]
        return [(networks, 3e-3), (list(self.output.parameters()), 1e-3)]
