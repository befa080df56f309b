"""Acting and stepping in a collector. No TensorFlow."""
