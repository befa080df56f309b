"""A run's own records: counters, episodes and metrics, and their files."""
