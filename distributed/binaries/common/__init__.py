"""What several binaries share: flags, and the work around `main`."""
