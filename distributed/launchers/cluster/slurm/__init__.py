"""Runs on Slurm: the script for `sbatch`, and what its processes do on their nodes."""
