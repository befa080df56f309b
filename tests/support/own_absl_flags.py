"""A user's module with an absl flag that has the name of one of Rollcast's."""

from absl import flags

SEED = flags.DEFINE_integer("seed", 3, "Not Rollcast's --seed.")
