import os

import jaxac

# The tests mostly wait for the compiler, and one worker runs on each core. These flags only set
# the effort and the threads of the last stage, which makes machine code.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
)
# Two devices on any machine, so that the sharded paths are tested.
jaxac.use_cpu_cores(2)
