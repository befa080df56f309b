"""Writes and verifies the ONNX and SavedModel forms of a policy."""
