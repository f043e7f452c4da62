"""What training does differently on an NVIDIA GPU, where time goes to starting kernels.

The modules with kernels are imported late: Pallas is slow to import, and a CPU never needs it.
"""

from jaxac.gpu.tactics import has_kernels, is_target, tuned

__all__ = ["has_kernels", "is_target", "tuned"]
