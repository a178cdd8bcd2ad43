"""The keys of stored records are a promise to users, and older files are brought up to date."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from hpc_train import InputError
from hpc_train.datasets.field_inputs import FieldRule
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.design.campaign.on_slurm.chain import Chain
from hpc_train.geometry.coordinates import Frame
from hpc_train.problems.conditions.evidence import SeenCase
from hpc_train.problems.rollouts.history import TrajectoryHistory
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.problems.rollouts.store import Checked
from hpc_train.problems.unsteady.encoding import GridEncoding
from hpc_train.problems.unsteady.network_choice import NetworkChoice
from hpc_train.runfiles.calibration import Calibration, MeasuredCase
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Round
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.history import Entry
from hpc_train.runfiles.migrations import migrate
from hpc_train.runfiles.optimisation import Optimisation, Outcome, Shape
from hpc_train.runfiles.solver_case import CaseRecord
from hpc_train.runfiles.stored import from_stored, read_record, to_stored, write_record
from hpc_train.slurm.record import Record
from hpc_train.studies.member import Notes
from hpc_train.studies.study import Study
from hpc_train.training.position import Position
from hpc_train.training.tracking.mlflow_store import Identity

# The keys that every file has, and then those that older files may lack. Users' files hold them, so
# never change or remove one here. A new field needs a default, and goes into the second text.
KEYS = {
    Chain: (
        "",
        "jobs requeues progress stopped note cluster folder cases parallel most_requeues kills "
        "stalls overruled refused",
    ),
    Identity: ("key folder", "experiment database"),
    Position: (
        "",
        "segment segment_start epoch batch step stage rate gradient_norm skipped_in_a_row "
        "scored_epoch scored_step reinits reinit_step idle_steps validated_step marks observed "
        "progress_cost waited best_values best_score best_epoch best_step seconds step_seconds "
        "closing_seconds",
    ),
    Layout: (
        "inputs targets grid levels patched masked",
        "rename fluid_side side_is_given unlabelled spacing offsets walls reading_revision numbers "
        "has_time periodic marks_coarse",
    ),
    Statistics: (
        "fields cell mean_field spacing labelled",
        "solids varying sizes fluid_mean resting field_rules refined_shares first_guess",
    ),
    SeenCase: ("inputs body", "inflow"),
    FieldRule: ("", "field fluid solid estimated"),
    Frame: ("origin spacing", "is_located units long_names generator"),
    Study: ("root kind size options", "ranks retries models new_splits space slurm data"),
    Notes: (
        "",
        "values metric sign costs pruned failures cause refused data last_step predicted_weights "
        "predicted blown_up",
    ),
    Campaign: (
        "root ranges settings solver options",
        "ranks slurm folder inputs existing rounds finished halted",
    ),
    Round: ("number cases", "state run solver_runs errors"),
    CaseEntry: ("name split values", "state reason seconds error"),
    Ensemble: ("members scales", "scores coverages shrinkage"),
    Calibration: ("weights cases", ""),
    MeasuredCase: ("name held_out error misses measures signals embedding", "shape by_step"),
    Optimisation: (
        "request objective sign constraints is_geometric loads conditions weights held",
        "scales shapes tolerance best verdict is_success warnings",
    ),
    Shape: (
        "name design shifts measures model predicted",
        "stop stop_text history solved error failure",
    ),
    Outcome: ("loads objective constraints bounds slack", "doubt"),
    Record: ("", "jobs requeues progress stopped note cluster folder"),
    StateScaling: ("offsets scales changes typical peaks", ""),
    TrajectoryHistory: ("time_step is_time_stated time_units shots parts trained", ""),
    Checked: ("checksum opening inputs stamp peaks", ""),
    GridEncoding: ("layout frame means deviations lows highs parameters cell network", ""),
    NetworkChoice: ("name spectral_arguments reason", ""),
    CaseRecord: ("", "state reason log runs seconds has_run results notes warnings"),
    Entry: ("epoch values seconds", ""),
}


class WithTensors(GenerateJsonSchema):
    def is_instance_schema(self, schema):
        return {}


@pytest.mark.parametrize("record", KEYS)
@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_each_record_keeps_its_keys(record, mode):
    schema = TypeAdapter(record).json_schema(mode=mode, schema_generator=WithTensors)
    required, optional = (set(keys.split()) for keys in KEYS[record])
    assert set(schema["properties"]) == required | optional
    assert set(schema.get("required", ())) == required


@dataclass(frozen=True)
class Renamed:
    learning_rate: Annotated[float, Field(alias="rate")]
    validations_without_progress: Annotated[int, Field(alias="waited")] = 0


def test_a_field_that_is_renamed_with_an_alias_reads_and_writes_the_old_key():
    old = {"rate": 0.1, "waited": 3}
    record = from_stored(Renamed, old, "old.json")
    assert record == Renamed(learning_rate=0.1, validations_without_progress=3)
    assert to_stored(record) == old


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"scales": {"u": "wide"}}, r"scales\.u: Input should be a valid number"),
        ({"members": None}, "members: Input should be a valid dictionary"),
    ],
)
def test_a_damaged_record_is_refused_by_the_names_of_its_file_and_key(damage, named):
    path, whole = Path("ensemble.json"), Ensemble({"member0": "step 1"}, {"u": 1.5})
    write_record(path, to_stored(whole))
    assert read_record(Ensemble, path, "ensemble") == whole
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match=rf"ensemble\.json is damaged \({named}"):
        read_record(Ensemble, path, "ensemble")


def test_a_missing_key_is_named():
    with pytest.raises(InputError, match=r"journal is damaged \(seconds: Field required"):
        from_stored(Entry, {"epoch": 0, "values": {}}, "journal")


def test_an_old_checkpoint_is_of_the_first_revisions():
    assert migrate("checkpoint", {"config": {}})["config"] == {
        "network_revision": 1,
        "score_revision": 1,
    }


def test_an_old_checkpoint_s_grid_starts_at_zero():
    checkpoint = migrate("checkpoint", {"config": {}, "statistics": {"spacing": [0.5, 0.25]}})
    centres = from_stored(Frame, checkpoint["frame"], "old.pt").coordinates((2, 2))
    assert (centres["y"].tolist(), centres["x"].tolist()) == ([0.25, 0.75], [0.125, 0.375])
    assert "frame" not in migrate("checkpoint", {"config": {"task": "own:Task"}})


@pytest.mark.parametrize("kind", ["checkpoint", "results"])
@pytest.mark.parametrize(("task", "problem"), [(None, "steady"), ("own:Task", "custom")])
def test_an_old_file_s_problem_follows_from_its_options(kind, task, problem):
    assert migrate(kind, {"config": {"task": task}})["problem"] == problem


def test_an_old_study_has_the_second_networks_and_the_first_score():
    options = migrate("study", {"options": {}})["options"]
    assert options == {"network_revision": 2, "score_revision": 1}


@pytest.mark.parametrize("kind", ["checkpoint", "results", "study", "member", "ensemble"])
def test_content_that_is_up_to_date_stays_as_it_is(kind):
    revisions = {"network_revision": 3, "score_revision": 2}
    content = {"config": revisions, "options": revisions, "problem": "mesh"}
    content |= {"statistics": {"spacing": [1.0]}, "frame": {"origin": [7.0], "spacing": [2.0]}}
    assert migrate(kind, copy.deepcopy(content)) == content
