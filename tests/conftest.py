import contextlib
import os

import jax
import pytest

import jaxac

# The tests mostly wait for the compiler, and one worker runs on each core. These flags touch
# only the last stage, which makes machine code.
FLAGS = ["--xla_backend_optimization_level=1", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
# Two devices on any machine, so that the sharded paths are tested.
jaxac.use_cpu_cores(2)


@pytest.fixture(autouse=True, scope="module")
def free_compiled_programs():
    """Each takes about 1,000 of the 65,530 memory maps that Linux allows a process."""
    yield
    jax.clear_caches()


@pytest.fixture
def as_on_gpu():
    """A context in which code is traced for a GPU. Without one, kernels are interpreted."""
    from jaxac.gpu import tactics, tiles

    @contextlib.contextmanager
    def context():
        with tactics.targeting(True), tiles.interpreting(not tactics.is_present()):
            yield

    return context
