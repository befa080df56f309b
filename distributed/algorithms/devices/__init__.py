"""Where an update runs: the strategy, its replicas, and XLA."""
