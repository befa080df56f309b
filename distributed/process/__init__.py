"""What every process needs: threads, deadlines, shutdown and resources. Imports no TensorFlow."""
