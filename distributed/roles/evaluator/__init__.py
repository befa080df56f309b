"""The evaluator process. The learner and `play` score with its parts too."""
