"""One agent with memory, dict observations, a mask and a privileged critic, through everything."""

import jax
import numpy as np
import pytest

import jaxac
from tests.probes import QUIZ, assert_same_bits

KEY = jax.random.key(0)
SMALL = {"hidden": (16,), "memory_size": 8, "rollout_length": 8, "epochs": 1, "minibatches": 2}
AGENT = jaxac.ppo(QUIZ, memory="gru", total_steps=25_600, learning_rate=0.02, **SMALL)


@pytest.fixture(scope="module")
def trained():
    return jaxac.fit(AGENT, KEY, progress=False)


def test_it_learns_and_never_takes_a_masked_action(trained):
    state, metrics = trained
    assert metrics["episode_return"].max() <= 1
    assert 0.98 < jaxac.evaluate(AGENT, state, KEY, 500).returns.mean() <= 1


def test_it_resumes_with_the_same_bits(trained, tmp_path):
    stopped, _ = jaxac.fit(AGENT, KEY, run_dir=tmp_path, progress=False, target_return=0.5)
    assert 0 < stopped.update < AGENT.num_updates
    agent, loaded = jaxac.load(tmp_path, env=QUIZ)
    assert_same_bits(loaded, stopped)
    assert_same_bits(jaxac.fit(agent, KEY, run_dir=tmp_path, progress=False), trained)


def test_it_sweeps():
    runs = jaxac.sweep(AGENT, KEY, seeds=2, learning_rate=[0, 0.02], progress=False)
    idle, learning = runs.metrics["episode_return"][..., -10:].mean(-1)
    assert idle.max() < 0.5 < 0.95 < learning.min()


def test_it_exports_with_its_carry_and_without_privileged_entries(trained, tmp_path):
    jaxac.export_policy(AGENT, trained[0], tmp_path / "policy", batched=True)
    policy = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes()))
    carry = np.zeros((2, 16), np.float32)
    for time in range(3):
        obs = {
            "cue": 50 + np.eye(2, dtype=np.float32) * (time == 0),
            "time": np.int32([time, time]),
            "action_mask": np.tile(np.arange(4) != 2 + time % 2, (2, 1)),
        }
        actions, carry = policy.call(obs, carry)
    assert actions.tolist() == [0, 1]
