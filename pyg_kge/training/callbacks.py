"""What a user's code is told after each epoch, and a callback that writes for TensorBoard."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from torch_geometric.nn.kge import KGEModel

from ..files import as_path


@dataclass
class Epoch:
    """What each of ``fit``'s ``callbacks`` is called with, after each epoch.

    Args:
        name: The model's name. In a blend, the part's.
        model: The model, with this epoch's weights.
        epoch: The epoch's number, from 1.
        loss: Its mean training loss.
        seconds: The training time so far.
        valid: ``mrr``, ``hits@10`` and so on, or ``None`` if the epoch was not validated. The
            setting ``validate_every`` decides.

    Example:
        >>> def stop_early(epoch):
        ...     if epoch.epoch == 2:
        ...         epoch.stop()
        >>> len(fit("distmult", datasets.load("example"), callbacks=[stop_early]).history)
        2
    """

    name: str
    model: KGEModel = field(repr=False)
    epoch: int
    loss: float
    seconds: float
    valid: dict[str, Any] | None
    stopped: bool = field(default=False, init=False)

    def stop(self) -> None:
        """Ends training here. The run is finished as usual, with its best weights so far."""
        self.stopped = True

    def scalars(self) -> dict[str, float]:
        """Returns ``loss``, and any ``valid/mrr`` and so on, as loggers take them."""
        valid = {f"valid/{key}": value for key, value in (self.valid or {}).items()}
        numbers = {key: value for key, value in valid.items() if isinstance(value, float)}
        return {"loss": self.loss} | numbers


Callback = Callable[[Epoch], object]


class TensorBoard:
    """A callback that writes the loss and the validation metrics for TensorBoard.

    Args:
        folder: Gets a folder for each model's name.

    Example:
        >>> log = TensorBoard("runs/curves")
        >>> run = fit("distmult", datasets.load("example"), epochs=2, callbacks=[log])
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        if find_spec("tensorboard") is None:
            raise ImportError("Writing for TensorBoard needs it: pip install tensorboard")
        self.folder = as_path(folder)
        self._writers: dict[str, Any] = {}

    def __call__(self, epoch: Epoch) -> None:
        from torch.utils.tensorboard import SummaryWriter

        if epoch.name not in self._writers or epoch.epoch == 1:
            # Hides what an earlier run, or a killed one, wrote from this epoch on.
            place = self.folder / epoch.name.rpartition(":")[2]
            self._writers[epoch.name] = SummaryWriter(place, purge_step=epoch.epoch)
        for name, value in epoch.scalars().items():
            self._writers[epoch.name].add_scalar(name, value, epoch.epoch)
        self._writers[epoch.name].flush()
