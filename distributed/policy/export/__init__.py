"""Converts a policy to other forms, and checks that they act as it does."""
