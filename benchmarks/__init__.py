"""Measurements of jaxac. Run each from the repository's root: `python -m benchmarks.speed`."""
