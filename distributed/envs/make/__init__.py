"""Makes one environment from its settings."""
