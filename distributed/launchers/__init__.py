"""Starts and watches roles. Imports no TensorFlow."""
