"""An environment's spaces as plain values, and the actions and observations in them."""
