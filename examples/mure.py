"""A model of your own, in one file: MuRE (Balažević et al., 2019)."""

import torch
from torch.nn import Parameter

from pyg_kge import recipes
from pyg_kge.nn import Query, QueryModel, inner, rows


class MuRE(QueryModel):
    """Scores ``-|e_s * w_r + t_r - e_o|² + b_o``."""

    entity_parameters = ("node_emb", "tail_bias")
    relation_parameters = ("rel_emb", "stretch")

    def __init__(self, num_nodes, num_relations, hidden_channels, dropout=0.0):
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.dropout = dropout
        self.stretch = Parameter(torch.empty(2 * num_relations, hidden_channels))
        self.tail_bias = Parameter(torch.empty(num_nodes))
        self.reset_parameters()

    def reset_parameters(self):
        torch.nn.init.normal_(self.node_emb.weight, std=0.01)
        torch.nn.init.zeros_(self.rel_emb.weight)
        torch.nn.init.uniform_(self.stretch, -1, 1)
        torch.nn.init.zeros_(self.tail_bias)

    def encode(self, head, rel, target=None):
        entity = self.node_emb(head)
        kept = torch.nn.functional.dropout(entity, self.dropout, self.training)
        return Query(head, rel, entity, kept * self.stretch[rel] + self.rel_emb(rel))

    def score(self, query, candidates=slice(None)):
        tails = rows(self.node_emb, candidates)
        norms = query.vector.square().sum(-1, keepdim=True) + tails.square().sum(-1)
        return 2 * inner(query.vector, tails) - norms + self.tail_bias[candidates]


class MuRERecipe(recipes.Recipe):
    def preset(self, graph, best, device):
        return super().preset(graph, best, device) | {"dropout": 0.2, "regularization": 0.01}

    def search_space(self, start):
        return super().search_space(start) | {"dropout": [0.0, 0.2, 0.4]}


recipes.register(MuRERecipe("mure", MuRE))
