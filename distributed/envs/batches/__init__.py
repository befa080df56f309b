"""Environments that step together in this process, and what every batch of them gives."""
