import dataclasses
import inspect
import itertools

import gymnax
import jax
import optax
import pytest

import jaxac
from jaxac.agents.batch_shape import fit_batch_shape

BAD_SETTINGS = [
    ({"learning_rte": 0.1}, "unknown PPO setting 'learning_rte'; did you mean 'learning_rate'"),
    ({"num_envs": 3, "rollout_length": 5, "minibatches": 4}, "minibatches=4 does not divide"),
    ({"total_steps": 99, "num_envs": 10, "rollout_length": 10}, "total_steps=99 is less than one"),
    ({"total_steps": 10**15}, "total_steps=.* updates"),
    ({"total_steps": 1000.5}, "total_steps must be a whole number"),
    ({"num_envs": 0}, "num_envs must be a whole number of at least 1"),
    ({"num_envs": True}, "num_envs must be a whole number"),
    ({"gamma": 1.01}, "gamma must be between 0 and 1"),
    ({"gamma": -0.1}, "gamma must be between 0 and 1"),
    ({"gamma": float("nan")}, "gamma must be between 0 and 1"),
    ({"gamma": "0.9"}, "gamma must be a number"),
    ({"learning_rate": -1e-3}, "learning_rate must be finite and not negative"),
    ({"critic_learning_rate": -1}, "critic_learning_rate must be finite and not negative"),
    ({"learning_rate": [1e-3, 1e-4]}, "learning_rate must be one number.*sweep"),
    ({"hidden": 64}, r"hidden must be a tuple or a list, such as \(64,\)"),
    ({"activation": "rellu"}, "did you mean 'relu'"),
    ({"network": "transformer"}, "unknown network 'transformer'; choose from mlp"),
    ({"normalize_rewards": "false"}, "normalize_rewards must be True or False"),
    ({"optimizer": optax.adam(1e-3)}, "optimizer must be .* a function from a learning rate"),
    ({"env_params": {"gravty": 1}}, "env_params 'gravty'; did you mean 'gravity'"),
    ({"env_params": gymnax.make("Pendulum-v1")[1]}, "env_params must be a dict or a .*cartpole"),
    ({"env_params": {"length": [1, 2]}}, "length in env_params must be one number"),
    ({"network": "tabular"}, "needs Discrete observations"),
    ({"network": "linear", "hidden": (8,)}, "hidden is not used with network='linear'"),
    ({"info_metrics": ["discont"]}, "info_metrics: .* did you mean 'discount'"),
]


@pytest.mark.parametrize(("settings", "message"), BAD_SETTINGS)
def test_a_bad_setting_is_named_by_the_constructor_and_by_replace(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.ppo("CartPole-v1", **settings)
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.ppo("CartPole-v1").replace(**settings)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (jaxac.a2c, "clip"),
        (jaxac.a2c, "epochs"),
        (jaxac.reinforce, "rollout_length"),
        (jaxac.td_actor_critic, "rollout_length"),
        (jaxac.td_actor_critic, "gae_lambda"),
    ],
)
def test_a_setting_that_the_agent_does_not_use_is_an_error(make, name):
    assert name not in inspect.signature(make).parameters
    with pytest.raises(TypeError, match=f"does not use the setting '{name}'"):
        make("CartPole-v1", **{name: 1})


def test_a_shape_cannot_be_traced():
    with pytest.raises(TypeError, match="num_envs sets the shape of arrays"):
        jax.jit(lambda n: jaxac.ppo("CartPole-v1", num_envs=n))(4)


def test_agents_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        jaxac.ppo("CartPole-v1").gamma = 0.5


def test_a_dict_of_env_params_changes_the_current_ones():
    agent = jaxac.ppo("CartPole-v1", env_params={"gravity": 5}).replace(env_params={"length": 2})
    assert (agent.env_params.gravity, agent.env_params.length) == (5, 2)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (16, 64, 4)),
        ({"total_steps": 100}, (16, 6, 4)),
        ({"minibatches": 7}, (16, 63, 7)),
        ({"num_envs": 3, "rollout_length": 5}, (3, 5, 3)),
        ({"num_envs": 65_536}, (65_536, 7, 4)),
    ],
)
def test_defaults_adapt_to_the_users_settings(given, expected):
    agent = jaxac.ppo("CartPole-v1", tuned=False, **given)
    assert (agent.num_envs, agent.rollout_length, agent.minibatches) == expected


def test_a_batch_shape_clashes_only_if_no_choice_of_defaults_fits():
    defaults = {"num_envs": 16, "rollout_length": 64, "minibatches": 4}

    def fits(total, num_envs, rollout_length, minibatches):
        return num_envs * rollout_length <= total and num_envs * rollout_length % minibatches == 0

    for total, *chosen in itertools.product([1, 6, 23], *[[None, 1, 5, 6]] * 3):
        given = {name: value for name, value in zip(defaults, chosen, strict=True) if value}
        shape = fit_batch_shape(total, **defaults | given, free=defaults.keys() - given)
        options = itertools.product(*([n] if n else range(1, total + 1) for n in chosen))
        assert shape | given == shape
        assert fits(total, **shape) == any(fits(total, *option) for option in options)


def test_a_batch_of_one_is_not_standardised_away():
    assert not jaxac.a2c("CartPole-v1", num_envs=1, rollout_length=1).normalize_advantages
    with pytest.raises(ValueError, match="normalize_advantages"):
        jaxac.a2c("CartPole-v1", num_envs=1, rollout_length=1, normalize_advantages=True)
