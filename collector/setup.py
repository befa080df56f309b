"""Packages rollcast-collector, from the source and the lists that ../setup.py has."""

import os
import runpy

runpy.run_path(os.path.join(os.pardir, "setup.py"), run_name="collector")
