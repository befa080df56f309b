"""What a run is told: settings, the gin files that give them, and errors in either."""
