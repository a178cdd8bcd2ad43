"""Real runs of the command, scored on the test split, and tuning peers by such runs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from hpc_train import load_predictions, load_results
from hpc_train.runfiles.paths import RunPaths
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.search import Choices, Options, described, finalists, searched
from jobs.benchmarks.suite.setting import Job, Setting

_SCORES = (
    "rel_l2",
    "near_wall_error",
    "rel_error_velocity",
    "rel_error_p",
    "rel_error_p_wall",
    "rel_error_tau",
    "Cd_error",
    "Cl_error",
    "blown_up",
)


def trained_and_scored(
    setting: Setting, name: str, options: Options, *flags: object, peer: bool = False
) -> Values:
    """The test scores of the weights that were best on validation. `flags` are for `infer`."""
    job = setting.train(name, peer=peer, **options)
    job.finish()
    run, key = job.folder / "run", "rel_l2_validation"
    events = map(json.loads, RunPaths(run).events.read_text().splitlines())
    curve = [(e["seconds"], e[key]) for e in events if e["event"] == "observation" and key in e]
    values = {"run": str(run), "curve": curve, "steps": len(job.marks()), "step": job.step()}
    return values | {"validation": _validation(run)} | scored(setting, run, *flags, peer=peer)


def scored(setting: Setting, run: Path, *flags: object, peer: bool = False) -> Values:
    folder = setting.folder("infer")
    where = ["--out_dir", folder / "out", "--device", setting.device, "--ranks", setting.ranks]
    command = ["infer", run, "--splits", "test", "--trust_code", *where, *flags]
    Job([*setting.program(peer), *command], folder).finish()
    test = load_predictions(folder / "out")
    return {name: float(test[name].mean()) for name in _SCORES if name in test}


def swept(setting: Setting, peers: Mapping[str, Choices], common: Options) -> Values:
    """For peers that train in our own loop."""

    def error(options: Options) -> float:
        job = setting.train(
            "trial", peer=True, time_budget=setting.sweep_seconds, **common, **options
        )
        job.finish()
        return _validation(job.folder / "run")

    trials = {name: searched(choices, error) for name, choices in peers.items()}
    return {"trials": trials, "seconds": setting.sweep_seconds}


def of_finalists(
    setting: Setting,
    record: Record,
    sweep: str,
    repeats: Sequence[int],
    run: Callable[[Options], Values],
) -> Iterator[Values]:
    """Runs the sweep's best peers. `peer0` is the one that then is best on validation."""
    chosen = finalists(record.of(sweep)[0]["trials"], setting.finalists)
    for seed in repeats:
        runs = [
            run(options | {"seed": seed}) | {"name": name, "options": described(options)}
            for name, options in chosen.items()
        ]
        ranked = enumerate(sorted(runs, key=lambda values: values["validation"]))
        yield {f"peer{n}_{key}": value for n, values in ranked for key, value in values.items()}


def _validation(run: Path) -> float:
    return float(load_results(run)["rel_error_validation"].min())
