"""The layers that policies and critics are made of."""
