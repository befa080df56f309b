"""Progress, CSV files, TensorBoard, MLflow, plots and videos. Imports no TensorFlow."""
