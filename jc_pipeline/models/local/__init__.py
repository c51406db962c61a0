"""ONNX text models that run in this process."""
