"""Tables, items and deadlines: the only code that imports Reverb."""
