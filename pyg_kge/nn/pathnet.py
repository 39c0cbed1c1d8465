"""A network that passes messages outward from a query's entity, along its most promising edges.

The layers come first. ``kernels/messages.py`` has the step in which messages are received,
and the other ``pathnet_`` files have the parameters, the scores, the loss and the attributions.
"""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.nn import Linear

from ..kernels.devices import device_of, full_precision
from ..kernels.fan_out import fan_out
from ..kernels.indexing import Candidates
from ..kernels.messages import Inputs, receive
from . import pathnet_scores
from .inference import inference
from .pathnet_attribution import EdgeEffects, Tap, strongest_paths
from .pathnet_loss import softmax_loss
from .pathnet_scores import PathNetQuery, Reached
from .pathnet_weights import PathNetWeights
from .query import Attribution, Evidence
from .transformer import apply


def propagate(
    model: "PathNet", head: Tensor, rel: Tensor, target: Tensor | None, tap: Tap | None = None
) -> PathNetQuery:
    hidden, profiles = model.visible_graph(head, rel, target)
    vectors = model.query_vectors(head, rel, profiles)
    relation_tables = torch.cat([model.edge_emb, model.to_itself]).unbind(1)
    senders, sent, layers = head[:, None], vectors.start[:, None], []

    for lin, norm, relations, own in zip(model.lins, model.norms, relation_tables, vectors.layers):
        # The senders' edges, within the budget, and the entities that they reach.
        fan = fan_out(model.adjacency, senders, model.quota(senders, hidden), hidden)
        if tap:
            relations, fan = tap(relations, fan)

        # Each of those sums its messages, adds its profile, and gets a logit.
        table, profile = profiles.look_up(fan.entity)
        inputs = Inputs(sent, relations, table.shifts, own.readout)
        logits, best, states = receive(inputs, fan, profile, model.num_senders)

        # The best get a closer look, and send next, as loudly as their logits say.
        senders = fan.entity.gather(1, best)
        mixed = apply(cast(Linear, lin), states.flatten(0, 1)).view_as(states)
        states = states + norm(mixed + own.shift[:, None]).relu()
        sent = states * logits.gather(1, best).sigmoid()[..., None]
        closer = torch.linalg.vecdot(states, own.second_readout[:, None])
        logits = logits.scatter_add(1, best, closer * (senders < model.num_nodes))
        layers.append(Reached(fan.entity, logits, senders))
    own_rows = torch.arange(len(head), device=head.device)
    return PathNetQuery(head, rel, own_rows, target, profiles, vectors.base, layers)


class PathNet(PathNetWeights[PathNetQuery]):
    r"""A pruned path network, after NBFNet (Zhu et al., 2021) and A*Net (Zhu et al., 2023).

    It has no weights for entities, so it also answers about those that training never saw. An
    entity's score is a base score from its profile :math:`p_e`, the counts of its relations, plus
    a logit from each layer whose messages reach it:

    .. math::
        \langle b, p_e \rangle + \sum_l \langle v_l, \mathrm{relu}(
        \mathrm{scale}(\sum_{(s, r, e)} x_s \odot w_{l, r}) + W p_e) \rangle

    Args:
        num_nodes, num_relations: The graph's sizes.
        hidden_channels: The dimension.
        edge_index, edge_type: The training triples, and no others. ``from_graph`` passes them.
        num_layers: The length of the longest path.
        num_senders: How many entities pass a layer's messages on.
        edge_budget: The most edges that they use, in each layer of each query.
        hide_pairs: Hides every edge between a training query's two entities.
        hide_twins: Hides the edges that state its fact again. ``from_graph`` and ``fit`` decide
            both, unless they are given.
        popularity_prior: Favours the entities that already answer the query's relation, from the
            start. Without it, each relation has to learn that from its own triples.

    Example:
        >>> graph = datasets.load("example")
        >>> model = PathNet.from_graph(graph, num_layers=3, edge_budget=100)
        >>> model.loss(*graph.triples("train")).backward()
    """

    def encode(self, head: Tensor, rel: Tensor, target: Tensor | None = None) -> PathNetQuery:
        with full_precision(head.device):
            if target is not None:
                return propagate(self, head, rel, target)
            span = 2 * self.num_relations
            distinct, slot = (head * span + rel).unique(return_inverse=True)
            if len(distinct) == len(head):
                return propagate(self, head, rel, None)
            query = propagate(self, distinct // span, distinct % span, None)
        return replace(query, head=head, rel=rel, slot=slot)

    def score(self, query: PathNetQuery, candidates: Candidates = slice(None)) -> Tensor:
        with full_precision(query.head.device):
            return pathnet_scores.score(self, query, candidates)

    def query_loss(self, query: PathNetQuery, target: Tensor) -> Tensor:
        if self.objective.loss != "softmax" or self.objective.label_smoothing:
            return super().query_loss(query, target)
        with full_precision(target.device):
            return softmax_loss(self, query, target)

    def attribute(self, head: int, rel: int, tail: int) -> Attribution:
        effects = EdgeEffects()
        with torch.inference_mode(False), inference(self), torch.enable_grad():
            source, relation, end = torch.tensor([[head], [rel], [tail]], device=device_of(self))
            query = propagate(self, source, relation, None, effects)
            score = self.score(query, end[None]).sum()
            if pathnet_scores.is_known(self, query, end[None]):
                return Attribution(score.item(), [Evidence(1.0, [[(rel, tail)]])])
            layers = effects.measure(query, score)
        return Attribution(score.item(), strongest_paths(layers, tail, 2 * self.num_relations))
