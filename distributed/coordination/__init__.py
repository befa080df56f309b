"""How roles agree on who is alive and who is the learner."""
