"""Loading a model into ONNX Runtime, on the CPU."""

import os
from pathlib import Path
from typing import Any


def open_session(model: bytes | Path, threads: int) -> Any:
    # By default, newer releases report their use to Microsoft. They read this as they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # type: ignore[import-untyped]

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # Errors are raised as well as logged.
    settings.intra_op_num_threads = threads  # It would take a whole login node.
    # Between calls, its threads would keep the cores from the caller's own work.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model, settings, providers=["CPUExecutionProvider"], enable_fallback=False
    )
