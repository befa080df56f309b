"""Deep Q-learning, as Ape-X does it, and with memory as R2D2 does."""
