"""What refuses a run: before it starts, as it resumes, or by its experience."""
