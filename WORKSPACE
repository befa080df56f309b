# Python and its packages come from the virtual environment on PATH: see docs/development.md.
workspace(name = "rollcast")
