"""The rows whose sides take turns within one process."""

from collections.abc import Iterator, Sequence

from jobs.benchmarks.suite.accuracy import FNO
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.setting import PROGRAM, Job, Setting


def prediction(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    job = setting.train("predictor", ranks=1, max_steps=10)  # Time does not depend on the weights.
    job.finish()
    run, exported = job.folder / "run", job.folder / "model.onnx"
    Job([*PROGRAM, "export", run, "--out", exported], job.folder).finish()
    arguments = {"run": run, "exported": exported, "seeds": repeats}
    yield from setting.work("predicting.race", FNO | {"ranks": 1}, peer=True, **arguments).result()


def refine(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        run = record.of("long")[seed]["run"]
        yield setting.work("refining.race", {"ranks": 1}, run=run).result()


def published(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    options = {"ranks": 1, "preset": "paper", "model_name": "AMR_Net"}
    yield from setting.work("published.race", options, seeds=repeats).result()
