import jax
import numpy as np
import pytest

import jaxac
from jaxac.host import sweep
from jaxac.host.grid import Grid
from tests.probes import FAULTY, assert_close, pick, tiny

KEY = jax.random.key(0)


@pytest.mark.parametrize("memory", [2**30, 1], ids=["one batch", "many batches"])
def test_each_run_is_the_single_run_with_its_settings_and_seed(memory, monkeypatch, capsys):
    monkeypatch.setattr(sweep, "_CPU_BYTES_PER_DEVICE", memory)
    agent, keys = tiny("CartPole-v1"), jax.random.split(KEY, 3)
    rates, worlds = [1e-4, 1e-3, 1e-2], [{"gravity": g} for g in (1, 5, 9, 20, 40)]
    runs = jaxac.sweep(agent, KEY, seeds=3, learning_rate=np.array(rates), env_params=worlds)

    assert runs.settings == {"learning_rate": rates, "env_params": worlds}
    assert runs.metrics["step"].shape == (3, 5, 3, 6)
    for i, j, seed in np.ndindex(3, 5, 3):
        single = agent.replace(learning_rate=rates[i], env_params=worlds[j])
        assert_close(
            pick((runs.states, runs.metrics), i, j, seed), jaxac.train(single, keys[seed]), 1e-3
        )

    one_bar = capsys.readouterr().err
    assert one_bar.count("\n") == 1
    assert "100%" in one_bar
    assert "8.64k" in one_bar


@pytest.mark.parametrize(("hidden", "least", "most"), [(4, 256, 256), (64, 16, 64), (512, 16, 16)])
def test_a_cpu_takes_as_many_runs_at_a_time_as_stay_in_its_cache(hidden, least, most):
    agent = tiny("CartPole-v1", hidden=(hidden,) * 2, rollout_length=128, total_steps=10_000)
    (group,) = Grid.of(agent, {}, 256).groups()
    assert least <= sweep._batch_size(group, KEY, jax.devices("cpu")) <= most


def test_a_run_taken_out_of_a_sweep_trains_on():
    agent = tiny("CartPole-v1")
    runs = jaxac.sweep(agent, KEY, seeds=2, learning_rate=[1e-4, 1e-2], progress=False)
    chosen = agent.replace(learning_rate=1e-2)
    single, _ = jaxac.train(chosen, jax.random.split(KEY, 2)[0])
    assert_close(
        jaxac.advance(chosen, pick(runs.states, 1, 0), 6), jaxac.advance(chosen, single, 6)
    )


def test_a_nan_in_one_run_is_named_and_leaves_the_others_alone():
    agent = tiny(FAULTY)
    worlds = [{"terminate_at": n} for n in (999, 20, 999, 999)]
    with pytest.warns(
        RuntimeWarning, match=r"1 of 4 runs.*\n.*: 20}, seed 0: in update 3, the env"
    ):
        runs = jaxac.sweep(agent, KEY, env_params=worlds, progress=False)
    assert runs.states.diverged_at.tolist() == [[0], [3], [0], [0]]
    assert_close(pick(runs.states, 0, 0), jaxac.train(agent, jax.random.split(KEY, 1)[0])[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rte": [0.1]}, "did you mean 'learning_rate'"),
        ({"gamma": [0.9, 1.1]}, "gamma must be between 0 and 1"),
        ({"gamma": 0.9}, "gamma must be a list"),
        ({"gamma": []}, "gamma must be a list of one or more"),
        ({"seeds": 0}, "seeds must be a whole number"),
        ({"devices": 2}, "devices must be a list"),
    ],
)
def test_a_bad_grid_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.sweep(tiny(), KEY, **settings)


def test_swept_functions_of_one_name_are_told_apart():
    def scaled(size):
        return lambda key, params: {"reward": size * jax.random.uniform(key)}

    draws = [scaled(1), scaled(2)]
    grid = Grid.of(tiny(), {"randomize": draws}, 1)
    assert [grid.number(0, {"randomize": draw}) for draw in draws] == [0, 1]
    with pytest.raises(ValueError, match="look alike"):
        grid.number(0, {"randomize": scaled(2)})
