import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxac
from jaxac.agents import AGENTS
from jaxac.envs.spaces import Box
from jaxac.step_count import StepCount
from tests.probes import AIM, FAULTY, assert_close, assert_same_bits, pick, tiny

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 2)


def cartpole(**settings):
    return tiny("CartPole-v1", **settings)


def test_the_same_key_gives_the_same_bits_in_either_form_and_under_jit():
    agent = cartpole()
    first = jaxac.train(agent, KEY)
    assert_same_bits(jaxac.train(agent, jax.random.PRNGKey(0)), first)
    assert_same_bits(jax.jit(jaxac.train)(agent, KEY), first)
    assert (jaxac.train(agent, KEYS[1])[1]["value_loss"] != first[1]["value_loss"]).all()


def test_advancing_in_pieces_and_evaluating_between_them_changes_no_bit():
    agent = cartpole()
    state = jaxac.init(agent, KEY)
    for _ in range(3):
        state, _ = jaxac.advance(agent, state, 2)
        jaxac.evaluate(agent, state, KEY)
    assert_same_bits(state, jaxac.train(agent, KEY)[0])


def test_vmap_over_keys_settings_and_env_params_gives_the_single_runs():
    def run(key, rate, gamma, masspole):
        changes = {"learning_rate": rate, "gamma": gamma, "env_params": {"masspole": masspole}}
        return jaxac.train(cartpole().replace(**changes), key)

    arguments = KEYS, jnp.array([1e-3, 1e-2]), jnp.array([0.9, 0.5]), jnp.array([0.1, 3.0])
    together = jax.vmap(run)(*arguments)
    for i in range(2):
        assert_close(pick(together, i), run(*pick(arguments, i)))


def test_train_runs_inside_an_outer_scan():
    def generation(rate, key):
        return rate * 2, jaxac.train(cartpole(learning_rate=rate), key)

    _, runs = jax.lax.scan(generation, 1e-3, KEYS)
    assert_close(pick(runs, 1), jaxac.train(cartpole(learning_rate=2e-3), KEYS[1]))


@pytest.mark.parametrize(
    ("make", "settings", "varying"),
    [
        (jaxac.ppo, {"rollout_length": 32, "minibatches": 2}, "key"),
        (jaxac.ppo, {"rollout_length": 32, "minibatches": 2}, "learning_rate"),
        (jaxac.reinforce, {"baseline": "least_variance"}, "learning_rate"),
    ],
)
def test_train_and_evaluate_run_under_shard_map(make, settings, varying):
    # Large enough for the sliced paths.
    agent = cartpole(make=make, num_envs=64, total_steps=4096, **settings)
    values = KEYS if varying == "key" else jnp.array([1e-3, 1e-2])

    def run(value):
        changed, key = (
            (agent, value) if varying == "key" else (agent.replace(learning_rate=value), KEY)
        )
        state, metrics = jaxac.train(changed, key)
        return state.params, metrics, jaxac.evaluate(changed, state, key, 4)

    def on_each_device(block):
        return jax.tree.map(lambda leaf: leaf[None], run(block[0]))

    mesh = Mesh(jax.devices("cpu"), ("runs",))
    spread = jax.shard_map(on_each_device, mesh=mesh, in_specs=P("runs"), out_specs=P("runs"))
    assert_close(pick(jax.jit(spread)(values), 1), run(values[1]))


def test_a_network_with_no_bias_traces_under_shard_map():
    agent = jaxac.reinforce("CartPole-v1", network="linear", update_each_step=True)
    mesh = Mesh(jax.devices("cpu"), ("runs",))

    @jax.shard_map(mesh=mesh, in_specs=P("runs"), out_specs=P("runs"))
    def run(keys):
        return jaxac.train(agent, keys[0])[0].update[None]

    assert jax.eval_shape(run, KEYS).shape == (2,)


def test_meta_gradient_matches_finite_differences():
    """Through Adam, clipping by norm, normalisation, minibatches and the sampled actions."""
    settings = {"learning_rate": 0.01, "entropy_coefficient": 0.2, "gamma": 0.8}
    # An active ratio clip would make the updates jump.
    agent = tiny(AIM, total_steps=96, clip=100, env_params={"terminate_at": 3})

    def objective(settings):
        state, metrics = jaxac.train(agent.replace(**settings), KEY)
        probe = jnp.full(agent.env.observations.shape, 0.1)
        return agent.value(state, probe) + 100 * metrics["entropy"][-1]

    gradient = jax.grad(objective)(settings)
    for name, value in settings.items():
        above, below = (float(objective(settings | {name: value * f})) for f in (1.01, 0.99))
        step = 0.02 * value
        rounding = 4 * float(np.spacing(np.float32(above))) / step
        assert float(gradient[name]) == pytest.approx(
            (above - below) / step, rel=0.03, abs=rounding
        )
    assert abs(gradient["learning_rate"]) > 1


def test_a_change_of_traced_numbers_compiles_nothing(caplog):
    def use(agent):
        state, _ = jaxac.train(agent, KEY)
        jaxac.evaluate(agent, state, KEY)
        jaxac.fit(agent, KEY, progress=False)

    first = cartpole(hidden=(5,))
    others = [
        cartpole(hidden=[5], learning_rate=np.float64(0.1), gamma=1, env_params={"gravity": 3}),
        first.replace(clip=jnp.float32(0.1), env_params=first.env_params.replace(length=1.0)),
    ]
    with jax.log_compiles():
        use(first)
        assert "Compiling" in caplog.text
        caplog.clear()
        for agent in others:
            use(agent)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_without_host_calls_or_cpu_tactics(name, platform):
    agent = AGENTS[name].create(
        "Pendulum-v1" if Box in AGENTS[name].action_spaces else "CartPole-v1",
        num_envs=4096,
        tuned=False,
    )
    text = jax.jit(jaxac.train).trace(agent, KEY).lower(lowering_platforms=(platform,)).as_text()
    assert "dot_general" in text
    for unwanted in ("callback", "infeed", "outfeed", "lapack", "optimization_barrier", "<512x64x"):
        assert unwanted not in text


def test_memory_does_not_grow_with_the_steps():
    def memory(total_steps):
        agent = cartpole(total_steps=total_steps)
        usage = jax.jit(jaxac.train).lower(agent, KEY).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes

    assert memory(3_200_000) == memory(320_000)


@pytest.mark.parametrize("name", ["ppo", "a2c", "td_actor_critic"])
@pytest.mark.parametrize("total_steps", [7, 100_000])
def test_a_run_takes_its_budget_to_within_one_batch(name, total_steps):
    agent = AGENTS[name].create(FAULTY, total_steps=total_steps, hidden=())
    state, metrics = jaxac.train(agent, KEY)
    taken = state.envs.episodes.now.state.time.sum()
    assert total_steps - agent.batch_steps < taken <= total_steps
    assert metrics["step"][-1] == taken


def test_a_run_past_two_billion_steps_keeps_counting_and_learning():
    agent = cartpole(total_steps=2**33)
    before = jaxac.init(agent, KEY).replace(update=jnp.int32(2**27), steps=StepCount.of(2**32 - 64))
    after, metrics = jaxac.advance(agent, before, 16)
    assert int(metrics["step"][-1]) == 2**32 + 512
    assert after.steps.on_host() == 2**32 + 448
    assert after.update == metrics["update"][-1] == 2**27 + 16
    assert after.diverged_at == 0
    assert metrics["approx_kl"].min() > 0


def test_train_works_with_64_bit_types_on():
    with jax.enable_x64():
        agent = tiny("Pendulum-v1")
        state, metrics = jaxac.train(agent, KEY)
        assert np.isfinite(jaxac.evaluate(agent, state, KEY).returns).all()
    assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}
    assert np.isfinite(metrics["value_loss"]).all()


@pytest.mark.parametrize(
    ("key", "message"), [(0, r"such as jax.random.key\(0\)"), (KEYS, "must be one key")]
)
def test_a_bad_key_is_named(key, message):
    for driver in (jaxac.train, jaxac.fit, functools.partial(jaxac.sweep, seeds=2)):
        with pytest.raises((TypeError, ValueError), match=message):
            driver(cartpole(), key)


def test_a_state_that_does_not_fit_is_refused():
    agent = cartpole()
    state = jaxac.init(agent, KEY)
    with pytest.raises(ValueError, match=r"state.envs does not fit"):
        jaxac.advance(agent.replace(num_envs=2), state, 1)
    with pytest.raises(ValueError, match="batch of runs"):
        jaxac.evaluate(agent, jax.vmap(jaxac.init, (None, 0))(agent, KEYS), KEY)
    with pytest.raises(TypeError, match="not a tuple"):
        jaxac.evaluate(agent, (state, {}), KEY)
