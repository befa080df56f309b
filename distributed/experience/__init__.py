"""Experience from a collector to an update: unrolls, episodes and replay rows. No TensorFlow."""
