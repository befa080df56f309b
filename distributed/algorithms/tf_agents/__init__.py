"""Trains any of TF-Agents' own agents, or a user's, through Rollcast's roles."""
