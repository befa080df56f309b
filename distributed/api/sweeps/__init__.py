"""Seeds, grids and searches over settings: many runs, and one record of them."""
