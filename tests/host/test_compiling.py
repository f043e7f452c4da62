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
        ("flags.txt", "flags.txt"),
    ],
)
def test_wide_vectors_give_way_to_the_users_flags(before, after, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", before)
    compiling.prefer_wide_vectors()
    assert os.environ["XLA_FLAGS"] == after


def test_options_give_way_to_the_users_flags_and_are_only_for_a_cpu(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    assert [*compiling.options_for(tiny(), "cpu", None, True)] == ["xla_cpu_prefer_vector_width"]
    assert not compiling.options_for(tiny(), "gpu", None, True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=128")
    assert not compiling.options_for(tiny(), "cpu", None, True)


def test_one_run_on_one_device_gets_no_option_that_rounds_otherwise_than_train(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    assert [*compiling.options_for(tiny(), "cpu", None, False)] == ["xla_cpu_scheduler_type"]
