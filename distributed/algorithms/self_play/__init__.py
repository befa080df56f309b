"""Trains one seat of a game against the policy itself and its past, and rates it."""
