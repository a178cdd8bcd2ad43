"""A case's parameters and reference values: from the user, a table, the case itself, or the run."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path

from hpc_train.geometry.body_measures import measure_body
from hpc_train.geometry.loads import Reference
from hpc_train.importers.mesh_shots.case import MeshCase, with_stated
from hpc_train.importers.mesh_shots.table import row_of, stated_values
from hpc_train.importers.settings import Settings, parse_settings
from hpc_train.importers.sources import SourceError
from hpc_train.problems.conditions.angles import SPEED, Attitude, ShapeKind
from hpc_train.problems.conditions.names import is_angle
from hpc_train.problems.conditions.values import ANGLE
from hpc_train.problems.mesh.predict.training_conditions import inflow_angle
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.predictor import PredictRequest
from hpc_train.util.errors import InputError, suggest


class CaseValues:
    """`values` hold for all cases. `reference` is the text of --reference, as for an import.

    `swept` names the values that a sweep varies, which replace a case's own without a warning.
    """

    def __init__(
        self,
        training: TrainingRange,
        values: Mapping[str, float],
        table: Path | None = None,
        reference: str | None = None,
        swept: Collection[str] = (),
    ) -> None:
        self._training, self.values, self._swept = training, values, set(swept)
        self._angles = angles = training.conditions.angles
        if self._swept & {ANGLE, SPEED, *angles.names}:
            self._swept |= set(angles.names)
        self._table = Settings(parameters=table)
        self._imported, self._asked = (
            {name: own for name, own in _parsed(text).items() if name != "viscosity"}
            for text in (training.import_options.get("reference"), reference)
        )
        inputs = training.layout.inputs.scalars
        terms = [term for text in (self._imported | self._asked).values() for term in _terms(text)]
        terms += [SPEED] if angles.takes_speed else []
        if unknown := [name for name in values if name not in (*inputs, *terms)]:
            has = f"its parameters are {', '.join(inputs)}" if inputs else "it has no parameters"
            hint = " To turn an outline, give --angle." if is_angle(unknown[0]) else ""
            raise InputError(
                f"The run has no input {unknown[0]}; {has}.{suggest(unknown[0], inputs) or hint}"
            )

    @classmethod
    def of_request(cls, training: TrainingRange, request: PredictRequest) -> "CaseValues":
        return cls(training, request.values, request.parameters, request.reference, request.swept)

    def attitude(
        self, name: str, angle: float | None, kind: ShapeKind, own: Mapping[str, float]
    ) -> tuple[Attitude, "CaseValues"]:
        """How the case `name` meets the flow, and its values with those that follow from that."""
        row = row_of(name, self._table)
        if angle is not None or self.values.keys() & set(self._angles.names):
            # The options win over the table, whose angle is then only compared with theirs.
            own = {**own, **row}
            row = {key: value for key, value in row.items() if key not in self._angles.names}
        row = {k: v for k, v in row.items() if k in self._training.layout.inputs.scalars}
        found = self._angles.resolve(angle, {**row, **self.values}, kind, own, self._swept)
        completed = copy(self)
        following = {key: value for key, value in found.values.items() if key not in row}
        completed.values = {**self.values, **following}
        return found, completed

    def complete(self, case: MeshCase, *, is_imported: bool = False) -> None:
        """A mesh shot `is_imported`, so the options of the run's import are in it already."""
        shot, row = case.shot, row_of(case.name, self._table)
        inflow = inflow_angle(shot.parameters, shot.reference)
        self._set_parameters(case, row)
        stated = self._asked if is_imported else self._imported | self._asked
        self._set_reference(case, stated, shot.scalars | row | dict(self.values))
        if shot.parameters.keys() >= set(self._training.layout.inputs.scalars):
            is_replaced = self._swept & set(self._angles.names)
            body = measure_body(shot.wall.centres, shot.wall.force_areas)
            found = self._angles.contradictions(
                shot.parameters, body, None if is_replaced else inflow
            )
            case.warnings |= {f"conflict: {text}": text for text in found}

    def _set_parameters(self, case: MeshCase, row: Mapping[str, float]) -> None:
        """Rows that have slipped are an accident, and --set is not, so only that may contradict."""
        training, shot = self._training, case.shot
        inputs = training.layout.inputs.scalars
        own = {
            name: shot.results[name] for name in inputs if name in shot.results
        } | shot.parameters
        for name in dict.fromkeys((*inputs, *own)):
            implied = training.implied(name, own) if name in inputs else None
            claims = [(own[name], "the case states")] if name in own else []
            claims += [(implied[0], f"its {implied[1]} would mean")] if implied else []
            if name in self._swept and name in self.values:
                value, source, claims = self.values[name], "", []
            elif name in self.values:
                value, source = self.values[name], "is set to"
                claims += [(row[name], "the table has")] if name in row else []
            elif name in row:
                value, source = row[name], f"in {self._table.parameters} is"
            elif name in own:
                value, source = own[name], "is"
            elif name in training.constants:
                value, source = training.constants[name], "is"
                case.notes.append(f"{name} is taken to be {value:.6g}, as in all training shots.")
            else:
                hint = f" Its {implied[1]} would mean {implied[0]:.6g}." if implied else ""
                low, high = training.parameters[name]
                flag = "--angle DEGREES" if name in self._angles.names else f"--set {name}=VALUE"
                raise SourceError(
                    f"the run needs a value for {name}, and none is given.{hint} In training it "
                    f"was {low:.4g} to {high:.4g}. Give it as in {flag}."
                )
            for other, claim in claims:
                if training.agree(name, value, other):
                    continue
                conflict = f"{name} {source} {value:.6g}, but {claim} {other:.6g}."
                if name in row and name not in self.values:
                    raise SourceError(f"{conflict} Correct the table or the case.")
                case.warnings[f"conflict in {name}"] = f"{conflict} The first is used."
            if name in inputs:
                shot.parameters[name] = value
        shot.results = {}

    def _set_reference(
        self, case: MeshCase, stated: Mapping[str, str], known: Mapping[str, float]
    ) -> None:
        training, own = self._training, case.shot.reference
        reference = own
        if not own.speed:
            unset = asdict(Reference())
            given = {name: value for name, value in asdict(own).items() if value != unset[name]}
            shared = training.conditions.with_shared_area(training.reference)
            reference = replace(shared, **given)
        inputs = training.layout.inputs.scalars
        if known.keys() >= set(inputs):
            changed = self.values if own.speed else inputs
            reference = training.conditions.followed(reference, known, changed)
        if (density := training.density) and density != reference.density:
            pressure = reference.pressure * density / reference.density
            reference = replace(reference, density=density, pressure=pressure)
            if own.speed:
                case.notes.append(
                    f"Pressures and forces are for the density {density:g}, as in training."
                )
        filled, missing = {}, []
        for name, text in stated.items():
            lacking = [term for term in _terms(text) if term.isidentifier() and term not in known]
            if lacking and name not in self._asked:
                missing += lacking
            else:
                filled[name] = "/".join(str(known.get(term, term)) for term in _terms(text))
        reference = with_stated(reference, stated_values(case.name, Settings(reference=filled)))
        if missing and not own.speed:
            reference = replace(reference, speed=None)
        case.shot.reference = reference
        if not training.layout.targets.faces:
            return
        is_along_x = reference.area and reference.drag_direction == Reference().drag_direction
        is_turned = self._angles.turns_inflow and known.keys() >= set(inputs)
        if is_turned and is_along_x and self._angles.of_inflow[0].degrees(known):
            case.notes.append(
                "Cd and Cl are along x and y, although the inflow is turned. To take them along it "
                "and across it, import the training set with --reference angle=COLUMN."
            )
        if missing and not own.speed:
            case.notes.append(f"There are no coefficients without a value for {missing[0]}.")
        elif not (reference.speed and reference.area):
            case.notes.append(
                "There is no Cd or Cl, since neither the case nor all training shots alike give "
                "the reference values. State them, as in --reference speed=1,area=1,length=1."
            )
        elif not own.speed and not {"speed", "area"} <= filled.keys():
            case.notes.append("Reference values that a case lacks are those of the training shots.")


def _parsed(text: str | None) -> Mapping[str, str]:
    return parse_settings({"reference": text}).reference if text else {}


def _terms(quotient: str) -> list[str]:
    return [term.strip() for term in quotient.split("/")]
