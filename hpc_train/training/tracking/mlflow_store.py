"""A run's record in an MLflow store: finding it again, and adding what it lacks."""

import os
import re
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlparse

from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import from_stored, to_stored, write_record
from hpc_train.util.atomic import atomic_path, read_json, try_read_json
from hpc_train.util.lock import RunLock

_KEY_TAG = "hpc_train.run"
_SQLITE = "sqlite:///"
_BATCH = 100  # MLflow's limit on parameters and tags in one request. It takes ten times the points.
_LONGEST_VALUE = 5000
_LOCK_PATIENCE = 300.0


class Point(NamedTuple):
    name: str
    step: int
    value: float
    time: float


@dataclass(frozen=True)
class Identity:
    """`mlflow.json` in the run. It names no server, since a run may come from someone else."""

    key: str  # A tag with this value marks the run's record, in any store.
    folder: str  # The run's. A copy of it gets a record of its own.
    experiment: str = "hpc-train"
    database: str = ""  # The local store, for a run that resumes from another working directory.

    @classmethod
    def of(cls, paths: RunPaths) -> "Identity":
        known = cls(secrets.token_hex(16), str(paths.root))
        if paths.mlflow.exists():
            stored = from_stored(cls, read_json(paths.mlflow), paths.mlflow)
            original = RunPaths(Path(stored.folder)).mlflow
            is_copy = try_read_json(original).get("key") == stored.key
            is_copy = is_copy and not original.samefile(paths.mlflow)
            known = replace(stored, key=known.key if is_copy else stored.key, folder=known.folder)
        if experiment := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            known = replace(known, experiment=experiment)
        database = Path(known.database)
        if database.name != "mlflow.db" or not database.is_file():
            known = replace(known, database=os.path.abspath("mlflow.db"))  # As for `mlflow ui`.
        write_record(paths.mlflow, to_stored(known))
        return known


class StoredRun:
    def __init__(self, paths: RunPaths) -> None:
        from mlflow import MlflowClient

        identity = Identity.of(paths)
        uri = os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(identity.database)
        self._local = _local_path(uri)
        with self._turn():
            if self._local and uri.startswith(_SQLITE):
                _prepare_database(self._local)
            self._client: Any = MlflowClient(uri)
            run = self._find_or_create(identity, paths.root)
            self._id, self._state = run.info.run_id, run.info.status
            self._params, self._tags = dict(run.data.params), dict(run.data.tags)
            self._points = {
                (name, point.step)
                for name in run.data.metrics
                for point in self._client.get_metric_history(self._id, name)
            }

    def update(
        self,
        params: Mapping[str, object],
        tags: Mapping[str, object],
        points: Iterable[Point],
        state: str,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        metrics = []
        for point in points:
            if (name := _allowed(point.name), point.step) not in self._points:
                self._points.add((name, point.step))
                metrics.append(Metric(name, point.value, round(1000 * point.time), point.step))
        params, tags = _as_texts(params), _as_texts(tags)
        # A budget of steps may have replaced one of epochs.
        outdated = {"n_epochs", "max_steps", "time_budget"} & self._tags.keys() - tags.keys()
        news: dict[str, list[Any]] = {
            "params": [Param(k, v) for k, v in params.items() if k not in self._params],
            "tags": [RunTag(k, v) for k, v in tags.items() if self._tags.get(k) != v],
            "metrics": metrics,
        }
        with self._turn():
            for kind, entries in news.items():
                size = _BATCH * (10 if kind == "metrics" else 1)
                for first in range(0, len(entries), size):
                    batch = {kind: entries[first : first + size]}
                    self._client.log_batch(self._id, **batch, synchronous=True)
            for name in outdated:
                self._client.delete_tag(self._id, name)
            if state != "RUNNING":
                self._client.set_terminated(self._id, state)
            elif state != self._state:
                self._client.update_run(self._id, state)
        self._params, self._tags, self._state = self._params | params, tags, state

    def _find_or_create(self, identity: Identity, folder: Path) -> Any:
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or self._experiment(identity.experiment)
        if found := self._client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{identity.key}'"):
            return found[0]
        # A study's members are told from those of another study by the folder above.
        here = Path.cwd()
        name = folder.relative_to(here if here in folder.parents else folder.parent.parent)
        return self._client.create_run(
            experiment, tags={_KEY_TAG: identity.key}, run_name=str(name)
        )

    def _experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if not self._client.get_experiment_by_name(name):
            try:  # With this tag, MLflow's pages open at the table of runs.
                kind = {"mlflow.experimentKind": "custom_model_development"}
                self._client.create_experiment(name, tags=kind)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run came first.
                    raise
        return str(self._client.get_experiment_by_name(name).experiment_id)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Runs take turns at a local store, by a lock file, since NFS may not pass locks on."""
        if self._local is None:
            yield
            return
        self._local.parent.mkdir(parents=True, exist_ok=True)
        lock = RunLock(self._local.with_name(f".{self._local.name}.lock"))
        lock.acquire(_LOCK_PATIENCE)
        try:
            yield
        finally:
            lock.release()


def _sqlite_uri(path: Path | str) -> str:
    """SQLAlchemy would read these two characters as those of a URL."""
    return _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def _local_path(uri: str) -> Path | None:
    """The file or folder of a store that has no server."""
    if uri.startswith(_SQLITE):
        path = unquote(uri.removeprefix(_SQLITE).partition("?")[0])
        return None if path.startswith(("file:", ":memory:")) else Path(path).absolute()
    parts = urlparse(uri)
    if parts.scheme == "file":
        return Path(unquote(parts.path)).absolute()
    return None if parts.scheme or uri == "databricks" else Path(uri).absolute()


def _prepare_database(path: Path) -> None:
    """Create it under another name, since a kill amid MLflow's migrations would spoil it."""
    from mlflow import MlflowClient

    if not path.exists():
        with atomic_path(path) as temporary:
            MlflowClient(_sqlite_uri(temporary))
    with closing(sqlite3.connect(path)) as database:  # MLflow would retry an error for minutes.
        database.execute("PRAGMA schema_version")


def _allowed(name: str) -> str:
    """One name with another character would make MLflow refuse the whole request."""
    return re.sub(r"[^/\w.\- :]", "_", name)[:250]


def _as_texts(values: Mapping[str, object]) -> dict[str, str]:
    return {_allowed(name): str(value)[:_LONGEST_VALUE] for name, value in values.items()}
