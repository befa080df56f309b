"""Behaviour cloning: fits an actor to demonstrations."""
