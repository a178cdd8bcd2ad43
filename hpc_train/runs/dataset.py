"""Opening the data set of a training run, and comparing it with the run's own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hpc_train.config.options import Options, parse_options
from hpc_train.data.catalog import find_shots, manifest_options
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.reader import inspect_shot, read_shot
from hpc_train.data.scan import Inventory, checksum
from hpc_train.errors import InputError
from hpc_train.flow.mirror import negated_fields
from hpc_train.inference.scoring import check_target_names

_SHOWN = 5


def survey(options: Options) -> tuple[Options, dict[str, list[Path]], Layout]:
    """List the shots, and fill in the options that follow from them."""
    folder = options.data_dir
    catalog = find_shots(folder, options.validation_ratio, options.test_ratio)
    if "train" not in catalog.shots:
        held_out = sum(map(len, catalog.shots.values()))
        if catalog.by_ratio and held_out:
            raise InputError(
                f"{folder} has no training samples: validation and test take all {held_out}. "
                "Add shots, or set --validation_ratio or --test_ratio to 0."
            )
        raise InputError(
            f"{folder} has no training samples. Shots (.h5, .hdf5 or .nc files) belong in its "
            "train folder or, in a set without split folders, in the folder itself."
        )
    defaults = {"inputs": [SDF], "targets": ["u", "v"], "mirror": "none"}
    options = parse_options(defaults | manifest_options(folder) | options.given())
    assert options.inputs and options.targets and options.mirror
    if both := set(options.inputs) & set(options.targets):
        raise InputError(f"{', '.join(sorted(both))} cannot be both an input and a target.")
    check_target_names(options.targets)
    layout = _usual_layout(catalog.shots["train"], options.inputs, options.targets)
    if options.dim not in (None, layout.dim):
        raise InputError(f"dim is {options.dim}, but the shots in {folder} are {layout.dim}-D.")
    found: dict[str, object] = {"dim": layout.dim}
    if options.mirror != "none":
        found["mirror_negate"] = negated_fields(options.mirror, layout, options.mirror_negate) or [
            "none"
        ]
    return parse_options(options.given() | found), catalog.shots, layout


def _usual_layout(shots: list[Path], inputs: tuple[str, ...], targets: tuple[str, ...]) -> Layout:
    """By a vote of the first few, so that an odd first shot is blamed, and not all the others."""
    votes = Counter(inspect_shot(path, inputs, targets) for path in shots[:3])
    return votes.most_common(1)[0][0]


def refuse_changed_data(
    before: Mapping[str, str], now: Mapping[str, str], folder: Path, run: Path
) -> None:
    changes = {
        "added": [name for name in now if name not in before],
        "missing": [name for name in before if name not in now],
        "changed": [name for name in now if now[name] != before.get(name, now[name])],
    }
    lines = [
        f"\n  {len(names)} {kind}: {', '.join(names[:_SHOWN])}{', ...' * (len(names) > _SHOWN)}"
        for kind, names in changes.items()
        if names
    ]
    if lines:
        raise InputError(
            f"The data in {folder} differ from those of the run in {run}:{''.join(lines)}\n"
            "Restore the data, or choose another --run_dir."
        )


def layout_for_inference(trained: Layout, shots: list[Path]) -> Layout:
    """Other data may be stored in the other layout, but must be on the run's grid."""
    found = _usual_layout(shots, trained.inputs, trained.targets)
    if found.grid != trained.grid:
        raise InputError(
            f"{shots[0]} has a grid of {found.grid}, and the run was trained on {trained.grid}."
        )
    if found.patched and found.levels != trained.levels:
        raise InputError(f"{shots[0]} has {found.levels} levels, and the run {trained.levels}.")
    return replace(trained, patched=found.patched)


def known_splits(shots: list[Path], inventory: Inventory, trained: Layout) -> dict[str, str]:
    """The split of each of the run's shots, by stem, if `shots` are from the run's own set.

    Nearly all sets number their shots alike, so a namesake's content has to decide.
    """
    names = {name.partition("/")[2]: name for name in inventory}
    namesake = next((path for path in shots if path.stem in names), None)
    if namesake is not None:
        sample = read_shot(namesake, layout_for_inference(trained, [namesake]))
        if checksum(sample) == inventory[names[namesake.stem]][0]:
            return {stem: name.partition("/")[0] for stem, name in names.items()}
    return {}
