"""Tuned settings are defaults: they apply by name, and give way to the user's."""

import gymnax
import jax
import pytest
from gymnax.wrappers import LogWrapper

import jaxac
from jaxac.agents import AGENTS, tuned
from jaxac.agents.named import PPO
from jaxac.storage.description import describe, plain, rebuild

KEY = jax.random.key(0)
ENTRIES = [(name, env) for name, by_env in tuned.table().items() for env in by_env]
GIVEN = [
    {"total_steps": 1},
    {"total_steps": 2000},
    {"num_envs": 7},
    {"num_envs": 4096, "rollout_length": 10},
    {"network": "linear"},
    {"minibatches": 3},
    {"memory": "gru"},
    {"memory": None},
    {"buffer_size": 500},
    {"warmup_steps": 60_000},
    {"updates_per_step": 0.3},
]


def settings(agent):
    return describe(agent)["settings"] | {"tuned": None}


@pytest.mark.parametrize(("name", "env"), ENTRIES)
def test_an_agent_has_its_entrys_settings(name, env):
    entry, found = tuned.table()[name][env], settings(AGENTS[name].create(env))
    assert {setting: found[setting] for setting in entry} == plain(entry)
    assert "network" in entry, "naming the usual network must not count as a change"


@pytest.mark.parametrize(("name", "env"), ENTRIES)
def test_an_entry_clashes_with_nothing_that_the_general_settings_allow(name, env, monkeypatch):
    kind = AGENTS[name]
    monkeypatch.setattr(kind, "_check_env", lambda self: None)  # which is slow, and the same
    for given in (given for given in GIVEN if given.keys() <= kind.settings().keys()):
        if name == "sac" and given.get("network") == "linear":
            continue  # refused with any settings
        agent = kind.create(env, **given)
        assert {setting: getattr(agent, setting) for setting in given} == given


def test_only_a_name_and_a_built_in_agent_get_tuned_settings():
    class Own(PPO):
        pass

    Own.__name__ = "PPO"
    source = gymnax.make("CartPole-v1")[0]
    general = settings(jaxac.ppo("CartPole-v1", tuned=False))
    assert settings(jaxac.ppo("CartPole-v1")) != general
    for agent in (jaxac.ppo(source), jaxac.ppo(LogWrapper(source)), Own.create("CartPole-v1")):
        assert settings(agent) == general


@pytest.mark.parametrize("given", [{"gamma": 0.5}, {"total_steps": 10**6}, {"network": "mlp"}])
def test_a_keyword_leaves_the_other_tuned_settings(given):
    assert settings(jaxac.ppo("Acrobot-v1", **given)) == settings(jaxac.ppo("Acrobot-v1")) | given


def test_another_shape_gets_the_general_budget_and_another_model_the_general_rate():
    general, usual = (jaxac.ppo("CartPole-v1", tuned=flag) for flag in (False, True))
    wider, other = jaxac.ppo("CartPole-v1", num_envs=256), jaxac.ppo("CartPole-v1", memory="gru")
    assert usual.total_steps < general.total_steps == wider.total_steps
    assert wider.learning_rate == usual.learning_rate != general.learning_rate
    assert (other.learning_rate, other.hidden) == (general.learning_rate, general.hidden)


def test_replace_refuses_to_change_tuned():
    with pytest.raises(ValueError, match="make a new agent"):
        jaxac.ppo("CartPole-v1").replace(tuned=False)


def test_tuned_layers_do_not_stop_replace_from_dropping_them():
    assert jaxac.ppo("Acrobot-v1").replace(network="linear").network == "linear"


def test_a_stored_agent_does_not_follow_later_changes_to_the_table(monkeypatch):
    stored = describe(jaxac.ppo("CartPole-v1"))
    later = {"network": "mlp", "hidden": [5], "epochs": 9, "normalize_observations": False}
    monkeypatch.setitem(tuned.table()["ppo"], "CartPole-v1", later)
    assert jaxac.ppo("CartPole-v1").epochs == 9
    assert describe(rebuild(stored, {})) == stored


@pytest.mark.parametrize(
    ("make", "env", "least"),
    [(jaxac.ppo, "CartPole-v1", 495), (jaxac.sac, "MountainCarContinuous-v0", 93)],
)
def test_tuned_settings_reach_their_target(make, env, least):
    agent = make(env)
    state, _ = jaxac.train(agent, KEY)
    assert jaxac.evaluate(agent, state, KEY).returns.mean() >= least
