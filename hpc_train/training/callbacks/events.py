"""The JSON-lines log of a run."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hpc_train.training.hooks import Hook, Observation, View
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import LockLostError, RunError, describe
from hpc_train.util.version import FORMAT_VERSION

_STEPS_PER_DECADE = 100
_LIFE_CYCLE = ("start", "end", "failure")


def is_sampled(step: int) -> bool:
    """Whether a step is logged: every early one, and later ones evenly on a logarithmic scale."""
    return step == 1 or (
        int(_STEPS_PER_DECADE * math.log10(step)) > int(_STEPS_PER_DECADE * math.log10(step - 1))
    )


class EventLog(Hook):
    """For rank 0. A checkpoint stores the count of events, so a resumed run logs none twice."""

    def __init__(self, path: Path) -> None:
        self.events: list[dict[str, Any]] = []
        self._path = path
        self._count = 0  # The number of events so far, not counting those in _LIFE_CYCLE.
        self._stage = 0

    def on_start(self, view: View) -> None:
        self._stage, kept = view.position.stage, 0
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, KeyError, TypeError):  # A kill may have cut the last line.
                event = json.loads(line)
                kept += event["event"] not in _LIFE_CYCLE
                if event["event"] in _LIFE_CYCLE or kept <= self._count:
                    self.events.append(event)
        self._count = min(kept, self._count)
        write_atomic(self._path, "".join(f"{json.dumps(event)}\n" for event in self.events))
        details = {"segment": view.position.segment, "format_version": FORMAT_VERSION}
        self._add("start", view, details)

    def on_step(self, view: View, loss: float) -> None:
        at = view.position
        if at.stage != self._stage:
            self._stage = at.stage
            self._add("stage", view, {"stage": at.stage})
        if is_sampled(at.step):
            values = {"loss": loss, "learning_rate": at.rate, "gradient_norm": at.gradient_norm}
            self._add("step", view, values)

    def on_observation(self, view: View, observation: Observation) -> None:
        if observation.values:
            self._add("observation", view, observation.values)

    def on_epoch(self, view: View) -> None:
        record = view.epochs[-1]
        self._add("epoch", view, {**record.metrics, "epoch": record.epoch})

    def on_end(self, view: View) -> None:
        details = {"finished": view.finished, "stopped": view.stopped}
        self._add("end", view, details | {f"seconds_{k}": v for k, v in view.costs.items()})

    def on_failure(self, view: View, error: BaseException) -> None:
        if not isinstance(error, LockLostError):
            self._add("failure", view, {"error": describe(error)})

    def _add(self, kind: str, view: View, values: Mapping[str, Any]) -> None:
        at = view.position
        event: dict[str, Any] = {
            "event": kind,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(at.seconds, 3),
            "epoch": at.epoch,
            "step": at.step,
        }
        for name, value in values.items():  # JSON has no NaN.
            event[name] = None if isinstance(value, float) and not math.isfinite(value) else value
        self.events.append(event)
        self._count += kind not in _LIFE_CYCLE
        try:
            with self._path.open("a") as file:
                file.write(f"{json.dumps(event)}\n")
        except OSError as error:
            raise RunError(f"Cannot write {self._path}: {error.strerror}.") from error

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._count = state["count"]
