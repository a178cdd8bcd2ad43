"""The base of all steppers, which computes the gradient of the global batch's mean loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from hpc_train.datasets.device_prefetch import download, upload
from hpc_train.datasets.loader import Batch, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.kernels import begin_cuda_graph_step, gpu_kernels
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Outcome
from hpc_train.training.options import DeviceOptions
from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.buffers import ChangingBuffers, RunningStatistics
from hpc_train.training.steppers.gradient import FlatGradient, TermGradients

Rates = Mapping[nn.Parameter, float]  # The trainable weights, with their factors on the rate.

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_ZERO_GRADIENT = 1e-12


@dataclass(frozen=True)
class StepperSettings:
    """The parts and settings that the steppers of all stages share."""

    model: nn.Module
    aggregator: Aggregator
    comm: Communicator
    clock: PhaseClock
    metric_names: Sequence[str]
    term_names: Sequence[str]
    options: DeviceOptions = field(default_factory=DeviceOptions)
    seed: int = 0
    defer: bool = False  # Whether a step's results may be read after the next step's launch.


@dataclass(frozen=True)
class Step:
    share: Share  # This rank's samples.
    score: Callable[[Batch], Outcome]
    votes: Callable[[], list[float]]  # Its requests to stop or save, summed with the gradient.
    rate: float
    number: int  # Counted from 0.


@dataclass
class StepResult:
    loss: float
    meters: Meters
    votes: list[float]
    gradient_norm: float = math.nan  # Before clipping.
    applied: bool = False  # False if the loss or a gradient was not finite; nothing changed then.
    overflowed: bool = False  # Only the loss scale was too high.


class Stepper(ABC):
    """Sums the gradient over the ranks itself, since Horovod's DistributedOptimizer refuses
    channels-last weights, complex weights and closures."""

    learns_balance = True  # Whether the aggregator may rebalance the loss terms.
    compresses = True  # Whether fp16_allreduce and the predivide factor apply to the gradient.
    allows_tf32 = True

    def __init__(self, rates: Rates, plan: StagePlan, settings: StepperSettings) -> None:
        self._plan, self._settings = plan, settings
        self._comm, self._clock = settings.comm, settings.clock
        self._rates, self._aggregator = rates, settings.aggregator
        self._aggregator.requires_grad_(self.learns_balance)
        self._balancing = list(self._aggregator.parameters()) if self.learns_balance else []
        self._parameters = [*rates, *self._balancing]
        self._buckets = FlatGradient(
            self._parameters,
            self._comm,
            half=settings.options.fp16_allreduce and self.compresses,
            predivide=settings.options.gradient_predivide_factor if self.compresses else 1.0,
        )
        self._gradient = self._buckets.flat
        self._real = dict(zip(self._parameters, self._buckets.weights, strict=True))
        self._used: set[Tensor] = set()  # The parameters that this rank's first loss reached.
        self._term_gradients = None
        if self.learns_balance and self._aggregator.needs_gradients:
            terms = len(self._aggregator.balance)
            self._term_gradients = TermGradients(terms, [*rates], self._comm)
        self._statistics = RunningStatistics(settings.model)
        self._buffers = ChangingBuffers(settings.model, self._comm)
        self._precision = settings.options.precision
        self._loss_scale = 1.0

    @abstractmethod
    def step(self, step: Step) -> StepResult:
        """Take one step. Metrics and votes are summed over the ranks along with the gradient."""

    def launch(self, step: Step) -> Callable[[], StepResult]:
        """Start a step. Return a function that reads its result, even after the next launch."""
        update = self.step(step)
        return lambda: update

    def may_lag(self) -> bool:
        """Whether the last step's results may be read after the next launch."""
        return False

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this, but only rank 0's result is complete."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def idle_share(self) -> float:
        """The fraction of the used weights that lie in tensors whose last gradient was zero."""
        idle = self._gradient_sizes().cpu() < _ZERO_GRADIENT
        sizes = torch.tensor([parameter.numel() for parameter in self._rates])
        if 2 * sizes[idle].sum() > sizes.sum():  # Only then do unused weights matter.
            users = torch.tensor([float(p in self._used) for p in self._rates])
            self._comm.sum_(users)
            sizes = sizes * (users > 0)
        return float(sizes[idle].sum() / sizes.sum()) if sizes.any() else 1.0

    def _gradient_sizes(self) -> Tensor:
        """The largest entry of each trainable tensor's gradient."""
        views = self._buckets.views[: len(self._rates)]
        return torch.stack([view.abs().max() if view.numel() else view.sum() for view in views])

    def _compute_gradient(self, step: Step) -> StepResult:
        """Compute the summed gradient. `applied` in the result says whether it is usable."""
        message, running = self._sum_over_ranks(step)
        if self._loss_scale != 1:
            self._gradient /= self._loss_scale
            if self._term_gradients:
                self._term_gradients.sums /= self._loss_scale
        update = self._read(message.cpu(), step.share.global_samples, self._norm())
        if update.applied:
            self._statistics.accept(running)
        else:
            self._statistics.restore()
        return update

    def _compute_gradient_on_device(self, step: Step) -> tuple[Tensor, Callable[[], StepResult]]:
        """Like `_compute_gradient` and then `_clip`, but the host does not wait for the device.

        The returned tensor is 1 if the update must be skipped, and the gradient is then zero.
        """
        message, running = self._sum_over_ranks(step)
        gradient, samples = self._gradient, step.share.global_samples
        squares = gradient.dot(gradient).double()
        skip = ~(squares + message[0]).isfinite()
        receive = download(torch.cat([message, squares[None]]))
        self._statistics.accept(running, skip)
        if self._plan.clip_norm:
            factor = self._plan.clip_norm / squares.sqrt()
            gradient.mul_(factor.clamp(max=1).to(gradient.dtype))
        gradient.masked_fill_(skip, 0)

        def read() -> StepResult:
            values = receive()
            return self._read(values[:-1], samples, math.sqrt(values[-1].item()))

        return skip.float(), read

    def _sum_over_ranks(self, step: Step) -> tuple[Tensor, Tensor | None]:
        """Sum the gradient. Return the summed message for `_read`, and the running statistics."""
        share, options, device = step.share, self._settings.options, self._gradient.device
        meters = Meters(self._settings.metric_names, device)
        on_gpu = self._clock.device.type == "cuda"
        loss = meters.totals.new_zeros(1)
        self._gradient.zero_()
        if self._term_gradients:
            self._term_gradients.sums.zero_()
        self._statistics.remember()
        self._buffers.remember()
        self._samples_left = share.own_samples
        tf32, exact = options.tf32 and self.allows_tf32, options.deterministic
        with gpu_kernels(tf32=tf32, deterministic=exact) if on_gpu else nullcontext():
            for batch in share.micro_batches:
                loss += self._forward_backward(batch, step, meters)
        self._clock.switch("allreduce")
        own_votes = upload(torch.tensor(step.votes(), dtype=torch.float64), device)
        changes = [flag[None] for flag in self._buffers.changes()]
        message = torch.cat([loss, meters.totals.flatten(), *changes, own_votes])
        running = self._statistics.weighted(share.own_samples / share.global_samples)
        others = [] if running is None else [running]
        if self._term_gradients:
            self._term_gradients.agree()
            others.append(self._term_gradients.sums)
        self._reduce(message, others)
        self._clock.switch("optimizer")
        return message, running

    def _forward_backward(self, batch: Batch, step: Step, meters: Meters) -> Tensor:
        """Add one micro-batch to the gradient, and return the sum of its samples' losses."""
        begin_cuda_graph_step()
        share, half = step.share, _HALF.get(self._precision)
        with torch.autocast(self._gradient.device.type, half) if half else nullcontext():
            outcome = step.score(batch)
        if self._term_gradients:
            self._term_gradients.add(outcome.terms * (self._loss_scale / share.global_samples))
        total: Tensor = self._aggregator(outcome.terms)
        self._samples_left -= outcome.terms.shape[1]
        if total.requires_grad:  # A batch's terms may all be independent of the trained blocks.
            with ExitStack() as hooks:
                if not self._used:
                    for weight in self._rates:
                        note = weight.register_hook(lambda _, own=weight: self._used.add(own))
                        hooks.enter_context(note)
                self._backward(total * (self._sample_weight(share) * self._loss_scale))
        meters.add(outcome.metrics)
        return total.detach()

    def _read(self, message: Tensor, samples: int, norm: float) -> StepResult:
        """Unpack the message: the loss, the metrics, a flag per changing buffer, and the votes."""
        meters = Meters(self._settings.metric_names)
        values, end = message.tolist(), 1 + meters.totals.numel()
        meters.totals = message[1:end].view_as(meters.totals)
        first_vote = end + len(self._buffers)
        self._buffers.share(values[end:first_vote])
        loss, votes = values[0] / samples, values[first_vote:]
        return StepResult(loss, meters, votes, norm, applied=math.isfinite(norm + loss))

    def _sample_weight(self, share: Share) -> float:
        return 1 / share.global_samples

    def _backward(self, loss: Tensor) -> None:
        self._buckets.backward(loss, is_last=self._samples_left == 0)

    def _reduce(self, message: Tensor, others: list[Tensor]) -> None:
        self._buckets.sum_(message, *others)

    def _norm(self) -> float:
        return math.sqrt(self._gradient.dot(self._gradient).item())

    def _clip(self, norm: float) -> None:
        if 0 < self._plan.clip_norm < norm:
            self._gradient.mul_(self._plan.clip_norm / norm)

    def _rebalance(self, update: StepResult, step: int) -> None:
        if type(self._aggregator) is Aggregator:
            return
        losses = update.meters.mean_of(self._settings.term_names)
        gradients = self._term_gradients.sums if self._term_gradients else losses[:0]
        self._aggregator.observe(losses, gradients, step)
