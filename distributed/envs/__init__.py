"""Makes, checks and steps environments. Imports no TensorFlow."""
