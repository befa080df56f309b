"""Settings, the run directory, counters and errors. Imports no TensorFlow."""
