"""Which shape is the best, whether the work has succeeded, and saying so."""

from hpc_train.runfiles.optimisation import Optimisation, Outcome, Shape

_TRUST = {"blends": "blends of its training shapes", "trust": "--max_unfamiliarity"}
_LIMITS = {
    "step": "the limit on how far one search may move the shape",
    "fold": "the point where the shape would begin to fold",
}


def broken(outcome: Outcome, record: Optimisation, *, by_solver: bool = False) -> str:
    """The constraints that are not met, with their values."""
    return ", ".join(
        f"{record.constraints[n]} (it is {outcome.constraints[n]:.4g} against "
        f"{outcome.bounds[n]:.4g})"
        for n in record.broken(outcome, by_solver=by_solver)
    )


def _is_confirmed(shape: Shape, record: Optimisation) -> bool:
    """Whether the solver has solved it, and finds it within the constraints."""
    return shape.solved is not None and not record.broken(shape.solved, by_solver=True)


def agrees(shape: Shape, record: Optimisation) -> bool:
    if shape is record.shapes[0] or shape.error is None or shape.stop == "unconverged":
        return False
    return shape.error <= (record.tolerance or 0) and _is_confirmed(shape, record)


def best_of(record: Optimisation) -> int:
    """With a solver, only its word counts. If no shape meets the constraints, it is the nearest."""
    if record.tolerance is None:
        return len(record.shapes) - 1

    def merit(number: int) -> tuple[int, float]:
        shape = record.shapes[number]
        if not shape.solved:
            return 0, -number
        if _is_confirmed(shape, record):
            return 2, record.sign * shape.solved.objective
        return 1, min(shape.solved.slack)

    return max(range(len(record.shapes)), key=merit)


def stop_text(shape: Shape, limits: list[str], record: Optimisation) -> str:
    trust = ", and ".join(_TRUST[name] for name in limits if name in _TRUST)
    parts = [f"the limit of what the model can be trusted on ({trust})"] if trust else []
    reached = " and ".join(parts + [_LIMITS[name] for name in limits if name in _LIMITS])
    if shape.stop == "infeasible":
        unmet = broken(shape.predicted, record)
        unmet = f"The nearest one breaks {unmet}" if unmet else "All lie beyond the limits"
        return f"No shape was found that meets the constraints. {unmet}" + (
            f", and lies at {reached}." if limits else "."
        )
    if shape.stop == "unconverged":
        return "The search has not converged. Raise --max_iterations, or lower --degree."
    if not limits:
        return "The search has converged, away from any limit of the model."
    return f"The search was stopped by {reached}, so a better shape may lie beyond."


def check_text(shape: Shape, record: Optimisation) -> str:
    if not shape.solved:
        return f"{shape.name} is left out, since the solver failed. {shape.failure}"
    text = (
        f"{shape.name}: the solver gives {record.objective} = {shape.solved.objective:.5g}. The "
        f"model had predicted {shape.predicted.objective:.5g}, an error of {shape.error:.2%}"
    )
    text += " at the worst condition." if len(record.conditions) > 1 else "."
    if shape is not record.shapes[0] and not _is_confirmed(shape, record):
        text += f" By the solver it breaks {broken(shape.solved, record, by_solver=True)}."
    return text


def conclude(record: Optimisation) -> None:
    record.best = best_of(record)
    start, best, last = record.shapes[0], record.shapes[record.best], record.shapes[-1]
    if last.stop == "infeasible" and not _is_confirmed(best, record):
        record.best, record.verdict, record.is_success = (
            len(record.shapes) - 1,
            last.stop_text,
            False,
        )
    elif record.tolerance is None:
        record.verdict = f"{_gain(start.predicted, best.predicted, record)} {last.stop_text}"
        record.verdict += " No solver has checked this."
        record.is_success = last.stop != "unconverged"
        gain = record.sign * (best.predicted.objective - start.predicted.objective)
        if 0 < gain < (doubt := max(start.predicted.doubt or 0, best.predicted.doubt or 0)):
            record.warnings.append(
                f"The gain of {gain:.2g} is less than the model's uncertainty of {doubt:.2g}. "
                "Check it with --solver."
            )
    else:
        record.is_success = agrees(last, record)
        record.verdict = " ".join(_with_solver(start, best, last, record))


def _with_solver(start: Shape, best: Shape, last: Shape, record: Optimisation) -> list[str]:
    assert start.solved and best.solved
    if not _is_confirmed(best, record):
        unmet = broken(best.solved, record, by_solver=True)
        parts = [f"By the solver, even the nearest shape breaks {unmet}."]
    elif best is start:
        parts = ["The solver has confirmed no shape that is better than the start, which is kept."]
    else:
        parts = [
            _gain(start.solved, best.solved, record, "the solver"),
            f"Before it had seen that shape, the model predicted {best.predicted.objective:.5g}, "
            f"an error of {best.error:.2%}.",
        ]
    within = f"within {100 * (record.tolerance or 0):g}%"
    if record.is_success:
        where = "" if best is last else f" on {last.name}, which was no better"
        return [*parts, f"The model and the solver agree {within}{where}.", last.stop_text]
    if last.stop == "infeasible":
        return [*parts, f"The last search failed. {last.stop_text}"]
    parts.append(
        f"The limit of solver runs was reached before the model and the solver agreed {within} on "
        "a converged search. Repeat the command with a larger --max_solver_runs to go on."
    )
    return parts


def _gain(before: Outcome, after: Outcome, record: Optimisation, by: str = "the model") -> str:
    change = after.objective - before.objective
    share = (
        f" ({change / abs(before.objective):+.1%})"
        if abs(change) < 10 * abs(before.objective)
        else ""
    )
    values = f"{before.objective:.5g} to {after.objective:.5g}"
    text = f"By {by}, {record.objective} goes from {values}{share}."
    if record.sign * change < 0 and (unmet := broken(before, record)):
        text += f" That is worse, but the start breaks {unmet}."
    return text
