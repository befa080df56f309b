"""What a run stores, and how it is written safely."""
