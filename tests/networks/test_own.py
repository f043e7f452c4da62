import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxac
from tests.probes import AIM, PROBE, QUIZ, assert_close, assert_same_bits, tiny

KEY = jax.random.key(0)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.tanh(nn.Dense(16)(obs))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(2, 16, rngs=rngs)])

    def __call__(self, obs):
        return nnx.tanh(self.layers[0](obs))


@pytest.mark.parametrize("network", [Linen(), Nnx], ids=["linen", "nnx"])
def test_an_own_module_is_trained(network):
    agent = jaxac.a2c(AIM, network=network, total_steps=30_000, learning_rate=0.01)
    first, (state, metrics) = jaxac.init(agent, KEY), jaxac.train(agent, KEY)
    assert metrics["episode_return"][0] < -0.2 < -0.03 < metrics["episode_return"][-1]
    for name in ("actor", "critic"):
        old, new = (jax.tree.leaves(s.params[name]["body"]["layers_0"]) for s in (first, state))
        assert [x.shape for x in new] == [(16,), (2, 16)]
        assert all((a != b).any() for a, b in zip(old, new, strict=True))


def test_an_nnx_instance_gives_its_weights_as_they_were_and_a_function_new_ones():
    def kernels(agent):
        params = jax.jit(lambda: agent.init(KEY).params)()
        return [jax.tree.leaves(params[n]["body"]["layers_0"])[1] for n in ("actor", "critic")]

    module = Nnx(nnx.Rngs(1))
    agent, kernel = tiny(network=module), module.layers[0].kernel[...]
    module.layers[0].kernel[...] = 0 * kernel
    assert_same_bits(kernels(agent), [kernel, kernel])
    assert not np.allclose(*kernels(tiny(network=Nnx)))


def test_a_module_gets_a_batch_of_what_its_network_may_see():
    seen = set()

    class Spy(nn.Module):
        def __call__(self, obs):
            seen.add(tuple((name, x.shape[1:], x.dtype.name) for name, x in obs.items()))
            return obs["cue"]

    jaxac.ppo(QUIZ, network=Spy())
    public = ("action_mask", (4,), "float32"), ("cue", (2,), "float32")
    time = (("time", (4,), "float32"),)
    assert seen == {public + time, (*public, ("privileged_answer", (1,), "float32"), *time)}


def test_a_continuous_critic_keeps_hidden_layers_for_the_action():
    assert jaxac.sac(AIM, network=Linen()).hidden == (64, 64)
    assert jaxac.sac(PROBE, network=Linen()).hidden == ()
    with pytest.raises(ValueError, match=r"hidden=\(\) makes Q linear"):
        jaxac.td3(AIM, network=Linen(), hidden=())


@pytest.mark.parametrize(
    "cell",
    [nn.LSTMCell(3, carry_init=nn.initializers.ones), lambda rngs: nnx.GRUCell(2, 6, rngs=rngs)],
    ids=["linen", "nnx"],
)
def test_a_flax_cell_is_a_memory_that_starts_from_its_own_first_carry(cell):
    agent = tiny(memory=cell, shared_torso=True, normalize_observations=False)
    state, obs = jaxac.init(agent, KEY), jnp.array([0.3, -1.0])
    weights = state.params["actor"]["torso"]["memory"]["weights"]
    if isinstance(cell, nn.Module):
        carry, _ = cell.apply({"params": weights}, (jnp.ones(3), jnp.ones(3)), obs)
        expected = jnp.hstack(carry) - 1
    else:
        module = cell(nnx.Rngs(0))
        nnx.update(module, weights)
        expected, _ = module(jnp.zeros(6), obs)
    assert_close(agent.act(state, obs, KEY)[1], expected)
    jax.eval_shape(jaxac.train, agent, KEY)


def test_linen_modules_that_hold_different_arrays_can_follow_one_another():
    class Scaled(nn.Module):
        scale: np.ndarray

        def __call__(self, obs):
            return obs * self.scale

    for size in (1, 2):
        agent = tiny(network=Scaled(np.full(2, size)))
        (encoder,) = agent.encoder(agent.env.observations)
        assert encoder.init_with_output(KEY, jnp.ones(2))[0].tolist() == [size, size]


class Unbatched(nn.Module):
    def __call__(self, obs):
        return obs.reshape(-1)


class TwoHeads(nn.Module):
    def __call__(self, obs):
        return obs, obs[:, 0]


class Normed(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.BatchNorm(use_running_average=False)(obs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": Linen}, r"an instance: Linen\(...\)"),
        ({"network": 3}, "a name or a Flax module"),
        ({"network": lambda rngs: 3}, "must give an NNX module"),
        ({"network": Unbatched()}, r"a row of features for each.*gave \(2,\)"),
        ({"network": TwoHeads()}, "jaxac adds the actor's and the critic's last layers"),
        ({"network": Normed()}, "batch_stats"),
        ({"network": lambda rngs: nnx.Dropout(0.5, rngs=rngs)}, "no batch norm or dropout"),
        ({"network": nn.Dropout(0.5, deterministic=False)}, "no batch norm or dropout"),
        ({"network": lambda obs: obs}, "from `rngs` alone"),
        (
            {"memory": lambda rngs: nnx.GRUCell(5, 6, rngs=rngs)},
            r"in your memory, called on shapes \(1, 6\), \(1, 64\)",
        ),
        ({"memory": Linen()}, "RNNCellBase"),
    ],
)
def test_a_module_that_cannot_work_is_refused_at_once(settings, message):
    with pytest.raises(TypeError, match=message):
        jaxac.ppo(PROBE, **settings)
