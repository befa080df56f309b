"""From gin files, bindings and flags to a `Config`."""
