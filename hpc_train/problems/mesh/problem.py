"""Steady flow on meshes: fields, wall loads and forces, predicted from a geometry."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpc_train.config.plugins import is_plugin
from hpc_train.problems.base import CheckRequest, DataPreview, Problem
from hpc_train.problems.mesh.options import BUILT_IN_NETWORK, MeshOptions
from hpc_train.runfiles.names import HEADLINE, LOAD_ERROR
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.runfiles.run import Run
    from hpc_train.training.checkpoint import Checkpoint
    from hpc_train.util.plotting.sections import Section


class MeshProblem(Problem[MeshOptions]):
    name = "mesh"
    title = "training on meshes"
    option_group = MeshOptions
    records_only_errors = True

    def recognises(self, options: MeshOptions) -> bool:
        if not os.path.isdir(options.data_dir):
            return False
        from hpc_train.datasets.find_files import typical_shot_file
        from hpc_train.datasets.meshes.reader import is_mesh_shot

        with suppress(InputError):
            return bool((path := typical_shot_file(options.data_dir)) and is_mesh_shot(path))
        return False

    def check(self, options: MeshOptions, request: CheckRequest) -> None:
        from hpc_train.problems.mesh.check import check_set

        try:
            check_set(options, request)
        except InputError:
            if request.plot:
                with suppress(InputError):  # The faults are what the user must hear of.
                    self.draw_samples(options, request.plot, ())
            raise
        if request.plot:
            self.draw_samples(options, request.plot, ())

    def draw_samples(self, options: MeshOptions, picture: Path, captions: Sequence[str]) -> None:
        from hpc_train.problems.mesh.mesh_set import open_set
        from hpc_train.problems.mesh.report.set_picture import draw_set

        draw_set(open_set(options), picture, captions)

    def preview(self, options: MeshOptions, earlier_run: Path | None = None) -> DataPreview:
        from hpc_train.problems.mesh.check import preview_set

        return preview_set(options)

    def require_data(self, options: MeshOptions) -> None:
        from hpc_train.datasets.detect_layout import shot_files

        shot_files(options.data_dir)

    def run_name(self, options: MeshOptions) -> str:
        return str(options.given().get("model_name", BUILT_IN_NETWORK))

    def defaults(self, options: MeshOptions) -> dict[str, Any]:
        # Muon's steps have one size at any batch size, and larger ones unsettle the gated layers.
        muon = {"optimizer": "muon", "beta_1": 0.95, "lr_scaling": "none"}
        return {"model_name": BUILT_IN_NETWORK, **muon}

    def refuse_conflicts(self, options: MeshOptions) -> None:
        if options.model_name == "ModeNet":
            raise InputError(
                f"model_name ModeNet is for trajectories, and {options.data_dir} holds steady "
                f"flows. Leave it out for {BUILT_IN_NETWORK}, or import the cases with --time all."
            )
        if options.model_name != BUILT_IN_NETWORK and not is_plugin(options.model_name):
            raise InputError(
                f"model_name {options.model_name} is for grids, and {options.data_dir} holds "
                f"meshes. Leave it out for {BUILT_IN_NETWORK}, or import the cases with --grid."
            )

    def unused_options(self, options: MeshOptions) -> Iterator[tuple[str, str]]:
        yield "chunk_memory", "meshes are predicted in chunks of a fixed size"

    def for_training(
        self, options: MeshOptions, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        from hpc_train.problems.mesh.building import training_setup

        return training_setup(options, saved, context)

    def for_inference(
        self,
        options: MeshOptions,
        saved: Checkpoint,
        context: SetupContext,
        splits: tuple[str, ...],
    ) -> Setup:
        from hpc_train.problems.mesh.building import inference_setup

        return inference_setup(options, saved, context, splits)

    def predictor(
        self, options: MeshOptions, saved: Checkpoint, context: SetupContext
    ) -> Predictor:
        from hpc_train.problems.mesh.predict.predictor import MeshPredictor

        return MeshPredictor(saved, options, context.device)

    def headline(self, options: MeshOptions) -> tuple[str, ...]:
        """A study is scored by the force or the quantity that picks the best weights, if any."""
        name = str(options.given().get("early_stop_metric")).replace("_validation", "")
        if re.fullmatch(LOAD_ERROR, name):
            return HEADLINE, name
        if match := re.fullmatch(rf"{HEADLINE}_(?!train(?:_|$))(.+)", name):
            return HEADLINE, f"{HEADLINE}_{{split}}_{match[1]}"
        return (HEADLINE,)

    def report_sections(self, run: Run) -> list[Section]:
        from hpc_train.problems.mesh.report.sections import mesh_sections

        return mesh_sections(run)
