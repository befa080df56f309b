"""Experience replay, for any off-policy algorithm."""
