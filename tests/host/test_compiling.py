import os

import pytest

from jaxac.host import compiling
from tests.probes import tiny


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "--xla_cpu_prefer_vector_width=512"),
        ("--other", "--other --xla_cpu_prefer_vector_width=512"),
        ("--xla_cpu_prefer_vector_width=128", "--xla_cpu_prefer_vector_width=128"),
    ],
)
def test_wide_vectors_give_way_to_the_users_flags(before, after, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", before)
    compiling.prefer_wide_vectors()
    assert os.environ["XLA_FLAGS"] == after


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_accelerator_gets_none_of_a_cpus_options(platform):
    assert compiling.options_for(tiny(), "cpu", None, is_batch=False)
    assert not compiling.options_for(tiny(), platform, None, is_batch=False)
