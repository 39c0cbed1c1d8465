"""An ordinary PyG training script. Any of the models can take CoPE's place."""

import torch

from pyg_kge import CoPE, datasets, evaluate

graph = datasets.load("example")
train, test = graph.train, graph.test
model = CoPE(graph.num_nodes, graph.num_relations, hidden_channels=50)
loader = model.loader(
    train.edge_index[0], train.edge_type, train.edge_index[1], batch_size=128, shuffle=True
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(50):
    for head_index, rel_type, tail_index in loader:
        optimizer.zero_grad()
        model.loss(head_index, rel_type, tail_index).backward()
        optimizer.step()

print(model.test(test.edge_index[0], test.edge_type, test.edge_index[1], batch_size=20000, k=10))
print(evaluate(model, graph, split="test"))
