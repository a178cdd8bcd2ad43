"""The options that choose a network."""

from typing import Annotated, Literal

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import AnyCase, Arguments, Axes, Fraction, ModelName, Positive, Whole

PaddingMode = Literal["zeros", "reflect", "replicate"]


class ModelOptions(OptionGroup):
    title = "Network"

    model_name: ModelName = option(
        "AMR_Net",
        "AMR_Net, UNet, Patched_UNet, Pix2PixHD, Spectral, MeshNet, ModeNet, or your own as "
        "package.module:Name.",
        "model",
        common=True,
        default_text="AMR_Net; on meshes MeshNet, or in time ModeNet",
    )
    model_args: Arguments | None = option(
        None, "Arguments of Spectral, a mesh network or your own, as in width=32,depth=4.", "model"
    )


class NetworkOptions(ModelOptions):
    title = "Networks on grids"

    preset: Annotated[Literal["fast", "paper"], AnyCase] = option(
        "fast", "The network's size, and the defaults that go with it.", "model"
    )
    network_revision: Annotated[Literal[1, 2, 3, 4], Whole] = option(
        4, "The revision of the fast networks. A run keeps its own.", "model", hidden=True
    )
    padding_mode: Annotated[PaddingMode, AnyCase] = option(
        "zeros", "How convolutions are padded at the domain's edges.", "model"
    )
    periodic: Axes | None = option(
        None, "Axes that wrap round, as in x,y, or none. A data set may name its own.", "model"
    )
    dropout: Fraction = option(0.0, "Dropout rate on the coarsest level.")
    chunk_memory: Positive = option(0.25, "GB of activations for one chunk of patches.", "free")
