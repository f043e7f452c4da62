"""Drivers that run on the host: they call the compiled loop in chunks, on all local devices."""
