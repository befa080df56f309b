"""What `smoke_test` runs on an accelerator, and on the CPU to compare."""
