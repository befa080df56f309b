"""The evaluator, and the scoring that the learner and `play` share with it."""
