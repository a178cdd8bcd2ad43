"""Running a model in ONNX Runtime, once it has been called often enough to repay the conversion."""
