"""Gradients as one flat tensor, which is summed over the ranks in buckets during backward."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from hpc_train.distributed.communicator import Communicator
from hpc_train.util.errors import InputError

BUCKET_BYTES = 2**24


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of real numbers, in the same memory. A real one is returned."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flat_like(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """One zeroed tensor, and a view of it with the shape and strides of each `as_real(tensor)`."""
    reals, starts, size = [as_real(tensor) for tensor in tensors], [], 0
    for tensor, real in zip(tensors, reals, strict=True):
        if tensor.is_complex():
            size += size % 2  # A complex view must begin at an even offset.
        starts.append(size)
        size += real.numel()
    flat = reals[0].new_zeros(size, requires_grad=False)
    places = zip(reals, starts, strict=True)
    return flat, [flat.as_strided(real.shape, real.stride(), start) for real, start in places]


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


class TermGradients:
    """Each loss term's gradient at one weight matrix, which GradNorm needs to balance the terms.

    It is the last matrix that the loss depends on, since a network may end in unused ones.
    """

    def __init__(self, terms: int, parameters: Sequence[nn.Parameter], comm: Communicator) -> None:
        self._terms, self._comm = terms, comm
        self._matrices = [p for p in parameters if p.dim() > 1] or list(parameters)
        self._index: int | None = None
        self._is_agreed = False
        self.sums = as_real(parameters[0]).new_zeros(0)

    def add(self, terms: Tensor) -> None:
        if self._index is None:
            reached, _ = trace(terms)
            if used := [n for n, matrix in enumerate(self._matrices) if matrix in reached]:
                self._choose(used[-1])
        if self._index is not None and terms.requires_grad:
            matrix = self._matrices[self._index]
            for term, total in zip(terms.sum(1), self.sums.tensor_split(self._terms), strict=True):
                found = torch.autograd.grad(term, matrix, retain_graph=True, materialize_grads=True)
                total += as_real(found[0]).flatten()

    def agree(self) -> None:
        """Call after the passes, so that a rank without samples learns which matrix was chosen."""
        if not self._is_agreed:
            index = self._comm.first(self._index)
            if index is None or index != self._index:
                self._choose(len(self._matrices) - 1 if index is None else index)
            self._is_agreed = True

    def _choose(self, index: int) -> None:
        self._index = index
        self.sums = self.sums.new_zeros(self._terms * as_real(self._matrices[index]).numel())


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
