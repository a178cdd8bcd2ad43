"""Optional packages, and the extra that installs each."""

from importlib import util

from hpc_train.util.errors import InputError


def require(extra: str, what: str, *modules: str) -> None:
    """Refuse `what` unless its `modules` are installed. It imports none of them."""
    if missing := [name for name in modules if util.find_spec(name) is None]:
        raise InputError(
            f"{what} needs {' and '.join(missing)}. Install the extra: in hpc-train's source "
            f"folder, run `pip install '.[{extra}]'`."
        )
