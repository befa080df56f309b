"""Runs environments in other processes: Python workers, and simulator builds in any language."""
