"""Embedding a data set's samples with a run's trained model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.problems.steady.dataset import choose_shots, warn_of_trained_shots
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runs.trained import Trained
from hpc_train.serving.embed.features import Column, Measurer
from hpc_train.serving.embed.picture import draw_embedding
from hpc_train.serving.embed.projection import Embedding, project, write_embedding
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.float32 import float32_precision
from hpc_train.util.netcdf import Attribute

MAX_SAMPLES = 50_000


def embed_run(
    trained: Trained,
    *,
    splits: Sequence[str],
    out: Path | None,
    colour: str | None,
    layer: str | None,
    perplexity: float,
    seed: int,
) -> None:
    """No `splits` stands for all. Every refusal of an option comes before the long pass."""
    options = trained.options
    layout, shots = choose_shots(options, trained.saved)
    if absent := [split for split in splits if split not in shots]:
        raise InputError(f"{options.data_dir} has no {absent[0]} samples, only {', '.join(shots)}.")
    shots = {split: own for split, own in shots.items() if split in splits or not splits}
    if (count := sum(map(len, shots.values()))) > MAX_SAMPLES:
        raise InputError(
            f"{options.data_dir} gives {count:,} samples, and the limit is {MAX_SAMPLES:,}. Choose "
            "fewer with --splits, or a part of the set with --data_dir."
        )
    typical = trained.statistics.typical(layout.targets)
    with float32_precision(trained.device):
        measurer = Measurer(trained.model, layout, shots, layer, typical)
    # For one vector the two errors agree, and the default picture keeps the name that it had.
    keeps_name = colour is None and not rel_l2_misleads(layout.targets)
    colour = _colour(colour or HEADLINE, measurer.columns)
    folder = out or trained.paths.root / "embedding"
    file, picture = _outputs(folder, trained.epoch, REL_L2 if keeps_name else colour)
    warn_of_trained_shots(trained.saved, layout, shots, {})
    make_folder(file.parent)
    say(f"Weights: {trained.checkpoint}")
    with float32_precision(trained.device):
        features = measurer.measure()
    say(f"Samples: {count}, each with {features.shape[1]} features from layer {measurer.layer}.")
    found = project(features, perplexity, seed)
    if not found.perplexity:
        say("There are too few distinct samples for t-SNE, so `tsne` repeats the PCA coordinates.")
    elif found.perplexity < perplexity:
        say(f"The perplexity is lowered to {found.perplexity:.3g} for so few samples.")
    embedding = Embedding(
        [shot.name for own in shots.values() for shot in own],
        [split for split, own in shots.items() for _ in own],
        measurer.columns,
        features,
        found,
    )
    attributes: dict[str, Attribute] = {
        "model_name": options.model_name,
        "checkpoint": trained.checkpoint.name,
        "epoch": trained.epoch,
        "data_dir": str(options.data_dir),
        "layer": measurer.layer,
        "seed": seed,
    }
    write_embedding(file, embedding, attributes)
    title = f"{trained.paths.root.name}: {options.model_name} after epoch {trained.epoch}"
    draw_embedding(picture, embedding, colour, f"{title}, layer {measurer.layer}")
    say(f"{file.name} and {picture.name} are in {file.parent.absolute()}.")


def _colour(wanted: str, columns: Mapping[str, Column]) -> str:
    """A column may also be named as the data name it, and in any letter case."""
    if wanted in columns:
        return wanted
    labels = {"split": "split"} | {name: column.long_name for name, column in columns.items()}
    for name, label in labels.items():
        if wanted.lower() in (name.lower(), label.lower()):
            return name
    raise InputError(
        f"--color: '{wanted}' is none of {', '.join(labels)}.{suggest(wanted, labels)}"
    )


def _outputs(out: Path, epoch: int, colour: str) -> tuple[Path, Path]:
    """The NetCDF file and the picture. `out` is their folder, or the name of either."""
    kind = "" if out.is_dir() else out.suffix.lower()
    if kind == ".png":
        return out.with_suffix(".nc"), out
    if kind in (".nc", ".h5"):
        return out, out.with_suffix(".png")
    return out / f"embedding_{epoch:03}.nc", out / f"embedding_{epoch:03}_{colour}.png"
