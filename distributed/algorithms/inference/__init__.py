"""Runs an actor quickly, through ONNX Runtime."""
