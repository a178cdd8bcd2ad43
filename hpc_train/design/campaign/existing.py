"""Starting a campaign from the cases in `data_dir`: a data set, or the folders of solved cases."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.files import blaming
from hpc_train.datasets.find_files import (
    MANIFEST,
    SPLIT_FOLDERS,
    find_files,
    manifest_options,
    read_manifest,
    split_folders,
    typical_shot_file,
)
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.design.campaign.pool import discard
from hpc_train.design.solving import Case, Solver
from hpc_train.distributed.console import progress, say
from hpc_train.importers.prepared import PARAMETERS_FILE, folder_parameters, is_prepared_case
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Values, is_campaign
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.tables.records import read_records

Found = dict[Any, list[Path]]  # Shot files or case folders, by split.


def find_existing(source: Path) -> Found:
    """Cases without splits are all for training, since they are no random draw."""
    if not source.is_dir():
        raise InputError(
            f"data_dir: {source} is no folder. In a campaign it names existing cases to start "
            "from. Leave it out to start from none."
        )
    source = _data_of(source)
    if typical_shot_file(source):
        found = {split or "train": files for split, files in find_files(source).items()}
    else:
        places = split_folders(source) or {"train": source}
        found = {
            split: sorted(own for own in place.glob("[!.]*/") if is_prepared_case(own))
            for split, place in places.items()
        }
    if not any(found.values()):
        raise InputError(
            f"data_dir: {source} holds neither shots nor the folders of solved cases. Such a "
            f"folder is an OpenFOAM case, or has a {PARAMETERS_FILE}."
        )
    return found


def _data_of(source: Path) -> Path:
    return Campaign.read(source).data_dir if is_campaign(source) else source


def adopt_existing(campaign: Campaign, solver: Solver) -> list[CaseEntry]:
    """Put them into the campaign's empty data set. Nothing is written to their own folder."""
    source = _data_of(Path(campaign.options["data_dir"]))
    found = [(split, path) for split, paths in find_existing(source).items() for path in paths]
    discard(campaign.data_dir)  # What a killed start has left.
    make_folder(campaign.data_dir)
    if found[0][1].is_dir():
        cases = list(_read_folders(campaign, solver, source, found))
    else:
        if (source / MANIFEST).is_file():
            shutil.copyfile(source / MANIFEST, campaign.data_dir / MANIFEST)
        cases = [_link_shot(campaign, *own, number) for number, own in enumerate(found)]
        _require_inputs(campaign, source, cases[0])
    if not cases:
        raise InputError(f"data_dir: none of the cases in {source} can be used.")
    return cases


def _name(number: int, path: Path) -> str:
    stem = (path.name if path.is_dir() else path.stem).removeprefix("shot_")
    return f"existing_{number:04}_{re.sub(r'[^A-Za-z0-9_-]', '_', stem)[-60:]}"


def _link_shot(campaign: Campaign, split: Any, path: Path, number: int) -> CaseEntry:
    name, names = _name(number, path), list(campaign.ranges)
    with blaming(path), closing(ShotFile(path, numbers=names)) as file:
        values = {own: file.parameter(own, Shot(path, name)) for own in names}
    target = campaign.data_dir / SPLIT_FOLDERS[split][0] / f"shot_{name}{path.suffix}"
    make_folder(target.parent)
    try:
        os.link(path.resolve(), target)
    except OSError:
        shutil.copyfile(path, target)
    return CaseEntry(name, split, {n: v for n, v in values.items() if v is not None}, "solved")


def _require_inputs(campaign: Campaign, source: Path, first: CaseEntry) -> None:
    """A model that cannot see a parameter would average the flows that differ in it."""
    stated = campaign.options.get("inputs") or manifest_options(source).get("inputs")
    if missing := [name for name in campaign.inputs or () if name not in (stated or first.values)]:
        raise InputError(
            f"data_dir: {missing[0]} varies in the campaign and its geometry does not show it, "
            f"but it is no input of the set in {source}. Import that set with {missing[0]} in "
            "--parameters, or state the right `inputs` under `solver:`."
        )
    if campaign.inputs and not stated:
        manifest = read_manifest(campaign.data_dir) | {"inputs": [SDF, *campaign.inputs]}
        write_yaml(campaign.data_dir / MANIFEST, manifest)


def _read_folders(
    campaign: Campaign, solver: Solver, source: Path, found: list[tuple[Any, Path]]
) -> Iterator[CaseEntry]:
    """As the solver's own results are read, through a folder of links to each case's files."""
    table, scratch = source / "parameters.csv", campaign.root / ".existing"
    with blaming(table):
        rows = read_records(table.read_bytes(), []) if table.is_file() else {}
    with progress("Reading the existing cases") as show:
        for number, (split, folder) in enumerate(found):
            discard(scratch)
            if (original := Case(folder)).exists and not original.record.has_run:
                # It may have the fields of a run that crashed, or that was cut short.
                if original.state not in ("new", "prepared"):
                    reason = original.record.reason or "Its solver has not finished."
                    say(f"Warning: {folder} is left out. {reason}")
                continue
            stated = rows.get(folder.name, {}) | folder_parameters(folder)
            values: Values = {name: stated[name] for name in campaign.ranges if name in stated}
            if missing := [name for name in campaign.inputs or () if name not in values]:
                raise InputError(
                    f"data_dir: {folder} does not state its {missing[0]}. Give it in a "
                    f"{PARAMETERS_FILE} there, or in {table}."
                )
            case = Case.create(scratch / _name(number, folder), values)
            _link_files(folder, case.folder)
            if original.exists:
                case.note_prepared(set(case.files()) - set(original.written()))
            solver.judge(case)
            if case.state == "solved" and solver.store(
                case, campaign.data_dir, split, campaign.inputs
            ):
                yield CaseEntry(case.name, split, values, "solved")
            else:
                say(f"Warning: {folder} is left out. {case.record.reason}")
            show((number + 1) / len(found), folder.name)
    discard(scratch)


def _link_files(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in source.glob("[!.]*"):
        if path.is_dir():
            _link_files(path, target / path.name)
        elif path.name != PARAMETERS_FILE:
            (target / path.name).symlink_to(path.absolute())
