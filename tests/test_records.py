import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac.records import Records
from jaxac.rollout import Episodes
from tests.probes import Probe, assert_close, assert_same_bits, tiny

KEY = jax.random.key(0)


def test_a_window_in_which_no_episode_ended_is_nan_and_no_divergence():
    state, metrics = jaxac.train(tiny(env_params={"max_steps_in_episode": 20}), KEY)
    nan = np.nan
    np.testing.assert_array_equal(metrics["episode_return"], [nan, nan, 20, nan, 20, nan])
    np.testing.assert_array_equal(metrics["episode_length"], metrics["episode_return"])
    assert metrics["episodes"].tolist() == [0, 0, 4, 0, 4, 0]
    assert state.diverged_at == 0


def test_coarser_records_average_the_finer_ones_and_leave_training_unchanged():
    agent = tiny("CartPole-v1", total_steps=32 * 11)
    fine_state, fine = jaxac.train(agent, KEY)
    coarse_state, coarse = jaxac.train(agent.replace(max_records=3), KEY)
    assert_same_bits(coarse_state, fine_state)

    def sums(values):
        return np.add.reduceat(np.nan_to_num(values), [0, 4, 8])

    assert coarse["step"].tolist() == [128, 256, 352]
    assert_close(coarse["value_loss"], sums(fine["value_loss"]) / [4, 4, 3])
    total_return = sums(fine["episode_return"] * fine["episodes"])
    assert_close(coarse["episode_return"], total_return / sums(fine["episodes"]))


def test_sums_stay_right_past_the_precision_of_float32():
    state, report = jaxac.init(tiny(), KEY), jaxac.Report(Episodes(jnp.zeros(()), {}), {})
    records = Records.empty(tiny(), report, state.update, 1).add(state, state, jnp.full(1, 2.0**25))
    records = jax.lax.fori_loop(0, 1000, lambda _, old: old.add(state, state, jnp.ones(1)), records)
    assert records.sums[0, 0] == 2**25 + 1000


def test_an_info_entry_is_averaged_over_episodes():
    agent = tiny(num_envs=1024, total_steps=8192, info_metrics=["lucky"])
    assert jaxac.train(agent, KEY)[1]["lucky"] == pytest.approx(0.25, abs=0.05)


class Talkative(Probe):
    def step_env(self, *args):
        *result, _ = super().step_env(*args)
        return *result, {"wait": jnp.inf, "entropy": 1.0, "episode_return": 1.0}


def test_an_infinite_info_entry_is_no_divergence():
    state, metrics = jaxac.train(tiny(Talkative(), info_metrics=["wait"], max_records=2), KEY)
    assert metrics["wait"].tolist() == [np.inf] * 2
    assert state.diverged_at == 0


@pytest.mark.parametrize("name", ["entropy", "episode_return"])
def test_an_info_entry_cannot_hide_another_metric(name):
    with pytest.raises(ValueError, match=f"named '{name}'"):
        jaxac.train(tiny(Talkative(), info_metrics=[name]), KEY)
