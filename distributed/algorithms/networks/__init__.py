"""The layers that actors and critics are made of."""
