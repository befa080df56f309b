"""Reads, checks and records demonstrations. It needs no TensorFlow."""
