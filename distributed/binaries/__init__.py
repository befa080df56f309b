"""One thin absl binary per command."""
