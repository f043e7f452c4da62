"""Run folders: what is in them, and how it gets there safely."""
