"""Recording where the adaptive network refines."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor

from hpc_train.models.adaptive.network import AdaptiveAMRNet
from hpc_train.models.adaptive.patches import Cells
from hpc_train.models.adaptive.refiner import Refiner


@contextmanager
def recording_patches(network: AdaptiveAMRNet, cell: int) -> Iterator[Callable[[], Tensor]]:
    """Gives a function for the last pass: how many levels refine each block of `cell` cells.

    A patch that fades out counts in part.
    """
    found: dict[Refiner, Tensor] = {}

    def keep(refiner: Refiner, _: object, result: tuple[Cells, Tensor]) -> None:
        found[refiner] = network.refined_cells(refiner, result[0], cell)

    def levels() -> Tensor:
        first, *others = found.values()
        return sum(others, first)

    with ExitStack() as stack:
        for refiner in network.refiners:
            stack.enter_context(refiner.register_forward_hook(keep))
        yield levels
