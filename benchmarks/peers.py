"""PyKEEN, set up for the same jobs."""

import logging
from importlib.util import find_spec

import torch

INSTALLED = find_spec("pykeen") is not None
for name in ("pykeen", "torch_max_mem"):
    logging.getLogger(name).setLevel(logging.ERROR)


def _factory(graph, triples):
    from pykeen.triples import CoreTriplesFactory

    return CoreTriplesFactory(torch.stack(triples, 1), graph.num_nodes, graph.num_relations)


def model(name, graph, width, device, **options):
    from pykeen import models

    if name in ("ComplEx", "RotatE"):
        width //= 2
    if name == "ComplEx":
        options["regularizer"] = None
    factory = _factory(graph, graph.triples("train"))
    return getattr(models, name)(
        triples_factory=factory, embedding_dim=width, random_seed=0, **options
    ).to(device)


def copy_complex(source, target):
    """Gives PyKEEN's ComplEx the weights of PyG's."""
    tables = (source.node_emb, source.node_emb_im), (source.rel_emb, source.rel_emb_im)
    for (real, imaginary), own in zip(
        tables, (*target.entity_representations, *target.relation_representations)
    ):
        own._embeddings.weight.data.copy_(
            torch.stack([real.weight, imaginary.weight], 2).flatten(1)
        )


def mean_rank(peer, graph, triples, batch_size):
    from pykeen.evaluation import RankBasedEvaluator

    known = torch.stack(graph.triples(), 1)
    evaluator = RankBasedEvaluator(metrics=["mean_rank"], add_defaults=False)
    result = evaluator.evaluate(
        peer, torch.stack(triples, 1), batch_size, additional_filter_triples=[known], use_tqdm=False
    )
    return result.get_metric("mean_rank")


def trainer(peer, graph, triples, batch_size, negatives):
    """Returns a function that trains one epoch, and gives the number of queries that it scored."""
    from pykeen import training

    factory = _factory(graph, triples)
    shared = {
        "model": peer,
        "triples_factory": factory,
        "optimizer": "adam",
        "automatic_memory_optimization": False,
    }
    if negatives:
        loop, queries = (
            training.SLCWATrainingLoop(
                **shared, negative_sampler_kwargs={"num_negs_per_pos": negatives}
            ),
            len(triples[0]),
        )
    else:
        loop, queries = (
            training.LCWATrainingLoop(**shared),
            len(torch.stack(triples[:2], 1).unique(dim=0)),
        )
    epochs = iter(range(1, 10**6))

    def work():
        epoch = next(epochs)
        loop.train(
            factory,
            epoch,
            batch_size,
            continue_training=epoch > 1,
            use_tqdm=False,
            pin_memory=False,
        )
        return queries

    return work
