"""Progress, CSV files, TensorBoard, MLflow, W&B, plots and videos. Imports no TensorFlow."""
