"""A kind of problem that is no part of the package: a spring's force, from its stretch.

A data set is a folder with `springs.csv`. The dist-info folder beside this file registers the kind.
"""

import numpy as np

from hpc_train.problems.base import DataPreview, Problem
from hpc_train.util.errors import InputError


def read(folder):
    table = np.loadtxt(folder / "springs.csv", np.float32, delimiter=",", skiprows=1)
    if not np.isfinite(table).all():
        raise InputError(f"{folder} has a spring without a force.")
    return table


class SpringProblem(Problem):
    name = "springs"
    title = "springs"

    def recognises(self, options):
        return (options.data_dir / "springs.csv").is_file()

    def check(self, options, request):
        print(f"{len(read(options.data_dir))} springs are sound.")

    def preview(self, options, earlier_run=None):
        return DataPreview(digest=str(read(options.data_dir).sum()))

    def defaults(self, options):
        return {"optimizer": "sgd"}

    def for_training(self, options, saved, context):
        from spring_task import make_setup

        return make_setup(read(options.data_dir), options, context.device)

    def for_inference(self, options, saved, context, splits):
        from hpc_train.problems.setup import wanted_splits

        setup = self.for_training(options, saved, context)
        setup.task.splits = wanted_splits(setup.task.splits, splits, options.data_dir)
        return setup

    def report_sections(self, run):
        from hpc_train.util.plotting.sections import Section

        return [Section("Hooke's law", "The force grows with the stretch.")]
