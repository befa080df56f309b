"""The settings of a run, and the checks between them."""
