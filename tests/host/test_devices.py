import subprocess
import sys

import jax
import pytest

import jaxac


def test_importing_changes_no_setting_and_starts_no_backend():
    program = """
import jax
before = dict(jax.config.values)
import jaxac
from jaxac import *
assert before.items() <= jax.config.values.items()
jaxac.use_cpu_cores(3)
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_asking_for_cores_too_late_says_what_to_do():
    jax.devices()
    with pytest.raises(RuntimeError, match="restart the kernel"):
        jaxac.use_cpu_cores(5)
