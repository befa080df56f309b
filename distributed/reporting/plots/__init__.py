"""Pictures and videos of a run."""
