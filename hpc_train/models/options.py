"""The options that choose a network for fields on a grid."""

from typing import Annotated, Literal

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import AnyCase, Arguments, Fraction, ModelName, Positive, Whole

PaddingMode = Literal["zeros", "reflect", "replicate"]


class NetworkOptions(OptionGroup):
    title = "Network"

    model_name: ModelName = option(
        "AMR_Net",
        "AMR_Net, UNet, Patched_UNet, Pix2PixHD, or your own as package.module:Name.",
        "model",
        common=True,
    )
    model_args: Arguments | None = option(
        None, "Arguments of your own network, as in width=32,depth=4.", "model"
    )
    preset: Annotated[Literal["fast", "paper"], AnyCase] = option(
        "fast", "The network's size, and the defaults that go with it.", "model"
    )
    network_revision: Annotated[Literal[1, 2, 3], Whole] = option(
        3, "The revision of the fast networks. A run keeps its own.", "model", hidden=True
    )
    padding_mode: Annotated[PaddingMode, AnyCase] = option(
        "zeros", "How convolutions are padded at the domain's edges.", "model"
    )
    dropout: Fraction = option(0.0, "Dropout rate on the coarsest level.")
    chunk_memory: Positive = option(0.25, "GB of activations for one chunk of patches.", "free")
