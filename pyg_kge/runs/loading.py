"""Opens a saved run."""

import os

import torch
from torch_geometric.nn.kge import KGEModel

from ..files import as_path
from ..kernels.devices import choose_device
from ..recipes.registry import BLEND, BUILT_IN
from .folder import WEIGHTS
from .rebuilding import check_same_model, rebuild
from .run import Run
from .storage import SavedRun


def load(
    path: str | os.PathLike,
    model: KGEModel | type[KGEModel] | None = None,
    device: str | torch.device = "cpu",
) -> Run:
    """Opens a run, with its best weights.

    Args:
        path: The run's folder.
        model: For a class of your own that is not registered, the class or a new instance. One
            that does not score as the run's model did is refused.
        device: Where to put the model.

    Returns:
        The run, ready to predict.

    Example:
        >>> _ = fit("cope", datasets.load("example"), epochs=2, out="runs/saved")
        >>> load("runs/saved").settings["epochs"]
        2
    """
    folder = as_path(path)
    saved, plan = SavedRun.open(folder)
    metrics = saved.read_metrics()
    if metrics is None and not saved.path(WEIGHTS).exists():
        raise ValueError(
            f"{folder} stopped before it had trained weights. Continue it with `resume=True`."
        )
    graph, (weights, probe) = saved.read_graph(), saved.read_weights()
    is_built_in = model is None and plan.model in [BLEND, *(recipe.name for recipe in BUILT_IN)]
    if not isinstance(model, KGEModel):
        model = rebuild(plan, graph, weights, model)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"The weights in {folder} do not fit the model. {error}") from None
    run = Run(
        model.to(choose_device(device)).eval(), graph, plan, folder, saved.read_history(), metrics
    )
    if not is_built_in:
        check_same_model(run, plan, probe)
    return run
