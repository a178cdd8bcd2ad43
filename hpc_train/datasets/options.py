"""The options that choose a data set, split it and load it."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import AnyCase, Count, Folder, Fraction, Index, Names, Renaming, Whole

Preprocess = Literal["normalization", "standardization", "none"]


class DataOptions(OptionGroup):
    title = "Data and splits"

    data_dir: Folder = option(
        "data", "The folder of the data set.", "free", common=True, is_path=True, defines_score=True
    )
    validation_ratio: Fraction = option(
        0.1, "Share for validation, in a set without splits.", defines_score=True
    )
    test_ratio: Fraction = option(
        0.1, "Share for testing, in a set without splits.", defines_score=True
    )
    split_seed: Index | None = option(
        None, "Draw the splits anew from this seed, at their sizes.", defines_score=True
    )
    folds: Count | None = option(
        None, "Divide training and validation into this many folds.", defines_score=True
    )
    fold: Index | None = option(
        None, "Hold this fold out as the test split, counted from 0.", defines_score=True
    )
    loading: Annotated[Literal["auto", "memory", "stream"], AnyCase] = option(
        "auto", "Hold the data in memory, or stream it from disk.", "free"
    )
    workers: Index = option(2, "Reading processes per rank when streaming.", "free")

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation_ratio + self.test_ratio >= 1:
            raise ValueError("validation_ratio and test_ratio leave nothing to train on.")
        if self.folds == 1:
            raise ValueError("folds is 1, which leaves nothing to train on. Give 2 or more.")
        return self


class FieldOptions(DataOptions):
    title = "Inputs and targets"

    inputs: Names | None = option(
        None,
        "Input fields and parameters, separated by commas. A data set may name its own.",
        "model",
        common=True,
        default_text="SDF; all parameters on meshes",
    )
    targets: Names | None = option(
        None,
        "What to predict. A data set may name its own.",
        "model",
        common=True,
        defines_score=True,
        default_text="u,v; all fields on meshes",
    )
    rename: Renaming | None = option(None, "Stored names to field names, as in Ux=u,Uy=v.", "free")
    stage_to: str | None = option(
        None, "Copy the data to this folder first, once per node, as in $TMPDIR.", "start"
    )

    @model_validator(mode="after")
    def _names_fields(self) -> Self:
        for name in ("inputs", "targets"):
            if getattr(self, name) == ():
                raise ValueError(f"{name} names no field.")
        return self


class GridOptions(FieldOptions):
    title = "Fields on grids"

    fluid_side: Annotated[Literal["auto", "positive", "negative"], AnyCase] | None = option(
        None, "The SDF's sign in the fluid. For a mask, positive means its higher value.", "free"
    )
    dim: Annotated[Literal[2, 3], Whole] | None = option(
        None, "The number of space dimensions; by default as the data show.", "model"
    )
    max_labelled: Count | None = option(None, "Use the flows of only this many training shots.")
