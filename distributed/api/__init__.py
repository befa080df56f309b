"""The Python API, which the `train` command uses too. Imports no TensorFlow."""
