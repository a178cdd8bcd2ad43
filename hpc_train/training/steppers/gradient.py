"""The flat gradient, and its sum over the ranks in buckets while backward is still running."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.steppers.flat import as_real, flat_like
from hpc_train.util.errors import InputError

BUCKET_BYTES = 2**24


class FlatGradient:
    """The `grad` of every parameter is a view of `flat`.

    `weights` are the parameters as real tensors, with `grad` set, for the optimisers to update.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        comm: Communicator,
        *,
        half: bool = False,
        predivide: float = 1.0,
    ) -> None:
        if len(kinds := {str(as_real(parameter).dtype) for parameter in parameters}) > 1:
            raise InputError(
                f"The model's trainable weights mix {' and '.join(sorted(kinds))}. Create them all "
                "with one of these types, or with its complex counterpart."
            )
        if half and not comm.supports_half:
            raise InputError(
                f"fp16_allreduce: {comm.carrier} cannot sum in half precision. Leave the option "
                "out, or unset HPC_TRAIN_BACKEND."
            )
        self._comm, self._half = comm, half
        # As in Horovod, a rank then sends its mean gradient divided by the predivide factor.
        self._factor = comm.size / predivide if half or predivide != 1 else None
        for parameter in parameters:
            if parameter.stride() != torch.empty_like(parameter).stride():
                parameter.data = parameter.data.clone()  # A slice with gaps has no flat view.
        self.flat, self.views = flat_like(parameters)
        self.weights: list[Tensor] = []
        for parameter, view in zip(parameters, self.views, strict=True):
            weight: Tensor = parameter
            if parameter.is_complex():
                parameter.grad, weight = torch.view_as_complex(view), as_real(parameter.detach())
            weight.grad = view
            self.weights.append(weight)
        self._buckets = self._make_buckets(parameters)
        # For each bucket that was sent: the function that waits, the sent tensor and the bucket.
        self._in_flight: list[tuple[Callable[[], None], Tensor, Tensor]] = []

    def _make_buckets(self, parameters: Sequence[nn.Parameter]) -> list[tuple[Tensor, set[Tensor]]]:
        """Slices of `flat` with their parameters. The last layers come first, as in backward."""
        buckets, end = [], len(self.flat)
        members: set[Tensor] = set()
        for parameter, view in zip(reversed(parameters), reversed(self.views), strict=True):
            members.add(parameter)
            start = int(view.storage_offset())
            is_full = (end - start) * view.element_size() >= BUCKET_BYTES
            if is_full and start > 0 and self._comm.size > 1:
                buckets.append((self.flat[start:end], members))
                members, end = set(), start
        return [*buckets, (self.flat[:end], members)]

    def backward(self, loss: Tensor, *, is_last: bool) -> None:
        """In an update's last pass, each bucket is sent as soon as it is complete.

        Ranks may differ in what they send early, since `sum_` sends the rest in the same order.
        """
        assert not self._in_flight, "A pass must not add to a bucket that has been sent."
        # The last bucket travels with the step's other messages.
        early = self._buckets[:-1] if is_last else []
        reached, is_complete = trace(loss) if early else (set(), False)
        waiting = [members & reached for _, members in early] if is_complete else []

        def on_gradient(number: int, parameter: Tensor) -> None:
            waiting[number].remove(parameter)
            while len(self._in_flight) < len(waiting) and not waiting[len(self._in_flight)]:
                self._send_next()

        with ExitStack() as hooks:
            for number, members in enumerate(waiting):
                for parameter in members:
                    hook = partial(on_gradient, number)
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))
            loss.backward()

    def sum_(self, *others: Tensor) -> None:
        """Complete the gradient's sum over the ranks, and sum `others` along with it."""
        while len(self._in_flight) < len(self._buckets) - 1:
            self._send_next()
        last = self._buckets[-1][0]
        packed = self._pack(last)
        self._comm.sum_(packed, *others)
        self._unpack(packed, last)
        while self._in_flight:
            wait, packed, bucket = self._in_flight.pop(0)
            wait()
            self._unpack(packed, bucket)

    def _send_next(self) -> None:
        bucket = self._buckets[len(self._in_flight)][0]
        packed = self._pack(bucket)
        wait = self._comm.start_sum_(packed, f"bucket{len(self._in_flight)}")
        self._in_flight.append((wait, packed, bucket))

    def _pack(self, bucket: Tensor) -> Tensor:
        if self._factor is None:
            return bucket
        return (bucket * self._factor).to(torch.half if self._half else bucket.dtype)

    def _unpack(self, packed: Tensor, bucket: Tensor) -> None:
        if self._factor is not None:
            bucket.copy_(packed).div_(self._factor)


def trace(loss: Tensor) -> tuple[set[Tensor], bool]:
    """The parameters in the graph of `loss`, and whether the graph shows all that backward does.

    A custom autograd function may run a backward pass of its own, as reentrant checkpointing does.
    It can then add to any gradient at any time, also after that gradient seemed complete.
    """
    reached, is_complete = set(), True
    seen: set[Any] = {None}
    nodes: list[Any] = [loss.grad_fn]
    while nodes:
        if (node := nodes.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, BackwardCFunction):
            is_complete = False
        elif hasattr(node, "variable"):
            reached.add(node.variable)
        nodes += [following for following, _ in node.next_functions]
    return reached, is_complete
