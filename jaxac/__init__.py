"""Actor-critic reinforcement learning in one compiled JAX program."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so `jaxac --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
