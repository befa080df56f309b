# Python and its packages come from the virtual environment on PATH: see CONTRIBUTING.md.
workspace(name = "rollcast")
