"""Measurements of speed and learning. Run them with scripts/benchmark."""
