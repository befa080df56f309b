"""Sends a run's numbers to its table, TensorBoard, MLflow, W&B and Prometheus."""
