"""The policy in TensorFlow: its model, its head, and its exports."""

from distributed.policy.library_quirks import keep_autograph_in_memory, keep_grappler_off_gpus

keep_autograph_in_memory()
keep_grappler_off_gpus()
