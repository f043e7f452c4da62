import jax
import numpy as np
import pytest

import jaxac
from jaxac.host import chunks
from tests.probes import AIM, FAULTY, assert_close, assert_same_bits, tiny

KEY = jax.random.key(0)
CPUS = jax.devices("cpu")


@pytest.mark.parametrize(
    ("env", "make"),
    [
        ("CartPole-v1", jaxac.ppo),
        ("Pendulum-v1", jaxac.td_actor_critic),
        ("CartPole-v1", jaxac.reinforce),
    ],
)
def test_on_one_device_fit_gives_the_bits_of_train_however_it_is_chunked(env, make, monkeypatch):
    agent = make(env, total_steps=20_000, max_records=7)
    expected = jaxac.train(agent, KEY)
    for seconds in (0, 1e9):
        monkeypatch.setattr(chunks, "_CHUNK_SECONDS", seconds)
        assert_same_bits(jaxac.fit(agent, KEY, progress=False, devices=jax.devices()[:1]), expected)


@pytest.mark.parametrize("hidden", [(64, 64), (260, 260)])
def test_two_devices_share_statistics_gradients_and_metrics(hidden):
    """With no shuffle, dividing the environments changes nothing but rounding."""
    agent = jaxac.a2c(AIM, hidden=hidden, num_envs=64, rollout_length=128, total_steps=4 * 8192)
    assert agent.useful_shards(CPUS) == 2
    state, metrics = jaxac.fit(agent, KEY, progress=False, devices=CPUS)
    assert_close((state, metrics), jaxac.train(agent, KEY))
    assert jaxac.advance(agent, state, 4)[0].update == 8


def test_ppo_learns_on_two_devices():
    agent = jaxac.ppo("CartPole-v1", num_envs=64, tuned=False)
    assert agent.useful_shards(CPUS) == 2
    _, metrics = jaxac.fit(agent, KEY, progress=False, devices=CPUS)
    assert metrics["episode_return"][-1] > 475


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((4, 128, 4), 1), ((2048, 32, 8), 8), ((6, 4096, 1), 6), ((7919, 8, 1), 1), ((8, 1025, 2), 4)],
)
def test_devices_are_used_only_where_the_work_divides_and_pays(shape, expected):
    settings = dict(zip(("num_envs", "rollout_length", "minibatches"), shape, strict=True))
    assert jaxac.ppo("CartPole-v1", tuned=False, **settings).useful_shards(CPUS * 4) == expected


@pytest.mark.parametrize(("num_envs", "expected"), [(4, 1), (16, 1), (32, 2)])
def test_a_wide_network_needs_more_rows_for_each_core(num_envs, expected):
    agent = jaxac.ppo(
        "CartPole-v1", tuned=False, hidden=(512, 512), num_envs=num_envs, rollout_length=128
    )
    assert agent.useful_shards(CPUS) == expected


def test_the_bar_shows_return_speed_and_time_left(capsys):
    jaxac.fit(tiny(), KEY)
    last = capsys.readouterr().err.split("\r")[-1]
    for part in ("100%", "192", "return 5,", "steps/s", "left"):
        assert part in last
    jaxac.fit(tiny(), KEY, progress=False)
    assert capsys.readouterr() == ("", "")


def test_a_nan_names_its_update_and_keeps_a_good_state():
    agent = tiny(FAULTY, env_params={"terminate_at": 20})
    with pytest.raises(jaxac.DivergenceError, match="in update 3") as caught:
        jaxac.fit(agent, KEY, progress=False)
    state, metrics = caught.value.state, caught.value.metrics
    assert 1 <= state.update == len(metrics["step"]) <= 2
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params))


def test_host_drivers_work_under_a_callers_mesh():
    expected = jaxac.fit(tiny(), KEY, progress=False)
    with jax.set_mesh(jax.make_mesh((2,), ("theirs",), devices=CPUS)):
        found = jaxac.fit(tiny(), KEY, progress=False)
    assert_same_bits(found, expected)
