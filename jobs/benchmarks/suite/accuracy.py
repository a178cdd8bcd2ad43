"""The error after a fixed time, beside FNO's."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import xarray as xr

from hpc_train.runfiles.paths import RunPaths
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.setting import PROGRAM, Job, Setting

FNO = {"model_name": "jobs.benchmarks.suite.fno:network", "compile": False}
_RATES = (1e-3, 3e-3, 1e-2, 3e-2)


def sweep(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    """FNO's learning rate, by the validation error alone."""

    def errors_at(*rates: float) -> dict[float, float]:
        runs = _fno(setting, 0, rates, setting.sweep_seconds, test=False)
        return {rate: run["validation"] for rate, run in zip(rates, runs, strict=True)}

    errors = errors_at(*_RATES)
    beyond = {_RATES[0]: 3e-4, _RATES[-1]: 1e-1}  # The best rate may lie outside the grid.
    if further := beyond.get(min(errors, key=errors.__getitem__)):
        errors |= errors_at(further)
    best = min(errors, key=errors.__getitem__)
    yield {"rate": best, "errors": sorted(errors.items()), "seconds": setting.sweep_seconds}


def short(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        yield _pair(setting, record, seed, setting.short_seconds, with_fno=setting.short_fno)


def long(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        yield _pair(setting, record, seed, setting.long_seconds, with_fno=True)


def _pair(setting: Setting, record: Record, seed: int, seconds: float, with_fno: bool) -> Values:
    values = _ours(setting, seed, seconds)
    if with_fno:
        rate = record.of("sweep")[0]["rate"]
        (run,) = _fno(setting, seed, [rate], seconds, test=True)
        values |= {"fno": run["test"], "fno_curve": run["curve"], "fno_steps": run["steps"]}
        values["fno_rate"] = rate
    return values


def _ours(setting: Setting, seed: int, seconds: float) -> Values:
    job = setting.train(f"accuracy_{seconds:g}_{seed}", time_budget=seconds, seed=seed)
    job.finish()
    run = job.folder / "run"
    scoring = ["infer", run, "--splits", "test", "--device", setting.device]
    Job([*PROGRAM, *scoring], job.folder).finish()
    scores = xr.load_dataset(next(run.glob("inference/inference_*.h5")))
    events = map(json.loads, RunPaths(run).events.read_text().splitlines())
    name = "rel_l2_validation"
    curve = [(e["seconds"], e[name]) for e in events if e["event"] == "observation" and name in e]
    error = scores["rel_l2_test"].item()
    return {"ours": error, "ours_curve": curve, "ours_steps": len(job.marks())}


def _fno(setting: Setting, seed: int, rates: Sequence[float], seconds: float, test: bool) -> Any:
    arguments = {"rates": rates, "seconds": seconds, "test": test}
    return setting.work("fno.train", FNO | {"seed": seed}, peer=True, **arguments).result()
