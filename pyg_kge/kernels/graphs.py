"""Records a function's GPU work once, to replay it without Python."""

from collections.abc import Callable

import torch

from .devices import own_randomness

_WARM_UP_CALLS = 2


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def record(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Returns a function that repeats ``work`` on the tensors of its last call.

    ``work`` must not read anything back, and must be harmless to run several times.
    """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), own_randomness(device):
        # Libraries set themselves up at their first call, which cannot be recorded.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        # By default, a call from any other thread, such as NCCL's watchdog, ends the recording.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    return graph.replay
