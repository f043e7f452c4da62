"""Faults that RL libraries ship, ruled out for every agent by the same tests.

Tests vary only traced settings, so each agent compiles its loop once.
"""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats
from flax import struct
from gymnax.environments import environment, spaces

import jaxac
from jaxac import loop, memory
from jaxac.agents import AGENTS
from jaxac.rollout import Rollout
from jaxac.step_count import StepCount
from tests.probes import State, assert_same_bits, pick

KEY = jax.random.key(0)
TOTAL_STEPS, GAMMA, NEVER = 25_610, 0.5, 10**6
LOW, HIGH = np.array([10.0, -3.0]), np.array([30.0, -2.0])
PORCH, HALL = np.array([100.0, 1]), np.array([300.0, 0])
ONE_STEP = {"max_steps_in_episode": 1}


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 4
    terminate_at: int = NEVER
    porch_reward: float = -10.0
    hall_reward: float = 30.0
    aim: float = 0.0


class House(environment.Environment):
    """Starts on the porch or in the hall, and every step leads to the hall.

    An action costs `aim` times its distance from a corner of its range, or from the first of three.
    """

    default_params = Params()

    def __init__(self, discrete):
        self.discrete = discrete

    def reset_env(self, key, params):
        state = State(time=0, x=jax.random.uniform(key))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        position = jnp.full(2, action / 2) if self.discrete else (action - LOW) / (HIGH - LOW)
        distance = position[0] if self.discrete else (position[0] + 1 - position[1]) / 2
        pay = jnp.where(self.is_on_porch(state), params.porch_reward, params.hall_reward)
        first, second = 2 * position - 1
        info = {
            "start": 2 * state.x - 1,
            "start_squared": (2 * state.x - 1) ** 2,
            "action": first,
            "action_squared": first**2,
            "product": first * second,
            "outside": ((position < 0) | (position > 1)).any(),
        }
        state = state.replace(time=state.time + 1)
        ended = state.time >= params.terminate_at
        return self.get_obs(state), state, pay - params.aim * distance, ended, info

    def is_on_porch(self, state):
        return (state.time == 0) & (state.x < 0.5)

    def get_obs(self, state, params=None, key=None):
        return jnp.where(self.is_on_porch(state), PORCH, HALL)

    def observation_space(self, params):
        return spaces.Box(0, 300, (2,))

    def action_space(self, params):
        return spaces.Discrete(3) if self.discrete else spaces.Box(LOW, HIGH, (2,))


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def advance_both(agent, state, updates):
    records = loop.empty_records(agent, state, agent.num_updates)
    state, records = loop.run(agent, state, records, updates)
    return state, records.metrics()


def advance(agent, state, updates, neighbour=None):
    """The loop as a sweep runs it, beside a neighbour, and with a traced length."""
    both = jax.tree.map(
        lambda *leaves: jnp.stack(leaves), (agent, state), (neighbour or agent, state)
    )
    return pick(advance_both(*both, updates), 0)


def train(agent, neighbour=None):
    return advance(agent, jaxac.init(agent, KEY), agent.num_updates or NEVER, neighbour)


def assert_independent(metrics, name):
    """Windows' means vary as much as those of independent draws. Shared draws vary more."""
    mean, square, count = (metrics[key][10:] for key in (name, f"{name}_squared", "episodes"))
    variance = square.mean() - mean.mean() ** 2
    statistic = (count * (mean - mean.mean()) ** 2).sum() / variance
    assert statistic < scipy.stats.chi2.isf(1e-4, len(mean) - 1)


class EveryAgent:
    name: str
    discrete = False
    settings: ClassVar = {}
    bootstraps = True

    @pytest.fixture(scope="class")
    @classmethod
    def agent(cls):
        yield AGENTS[cls.name].create(
            House(cls.discrete),
            total_steps=TOTAL_STEPS,
            num_envs=8,
            hidden=(16,),
            gamma=GAMMA,
            learning_rate=0.01,
            anneal=True,
            normalize_observations=True,
            normalize_rewards=True,
            info_metrics=[
                "start",
                "start_squared",
                "action",
                "action_squared",
                "product",
                "outside",
            ],
            **cls.settings,
        )
        jax.clear_caches()

    def bonus(self, agent, state):
        """What the objective adds to each reward."""
        return 0

    def assert_values(self, agent, state, bootstrapped):
        """Of one-step episodes. Bootstrapping from the reset observation would give 0 and 40."""
        porch, hall = np.array([-10, 30]) + self.bonus(agent, state)
        future = GAMMA * hall / (1 - GAMMA) if bootstrapped else 0
        found = [agent.value(state, obs) for obs in (PORCH, HALL)]
        assert found == pytest.approx([porch + future, hall + future], abs=0.5)

    def test_a_time_limit_bootstraps_from_the_final_observation(self, agent):
        state, _ = train(agent.replace(env_params=ONE_STEP))
        self.assert_values(agent, state, bootstrapped=self.bootstraps)

    @pytest.mark.parametrize("limit", [4, 1], ids=["alone", "at the time limit"])
    def test_a_termination_has_no_future(self, agent, limit):
        ends = {"terminate_at": 1, "max_steps_in_episode": limit}
        state, _ = train(agent.replace(env_params=ends))
        self.assert_values(agent, state, bootstrapped=False)

    def test_a_finite_horizon_task_ends_at_its_time_limit(self):
        env = "DiscountingChain-bsuite" if self.discrete else "PointRobot-misc"
        cut_short = Rollout(*[None] * 5, terminated=np.False_, truncated=np.True_)
        assert AGENTS[self.name].create(env).ends_task(cut_short)

    def test_starts_and_exploration_are_independent_even_in_one_step_episodes(self, agent):
        _, metrics = train(agent.replace(env_params=ONE_STEP, **self.frozen(agent)))
        assert_independent(metrics, "start")
        assert_independent(metrics, "action")
        if not self.discrete:
            assert (
                abs(metrics["product"][10:].mean()) < 0.05 * metrics["action_squared"][10:].mean()
            )

    def frozen(self, agent):
        """Settings that keep the policy as random as it starts."""
        return {"learning_rate": 0} | ({"epsilon": 1} if "epsilon" in agent.settings() else {})

    def test_actions_stay_in_bounds_and_reach_their_ends(self, agent):
        state, metrics = train(agent.replace(env_params={"aim": 1e3, **ONE_STEP}))
        assert (metrics["outside"] == 0).all()
        action, _ = agent.act(state, HALL, KEY, greedy=True)
        if self.discrete:
            assert action == 0
        else:
            assert (action - LOW) / (HIGH - LOW) == pytest.approx(np.array([0, 1]), abs=0.05)

    def test_rewards_are_scaled_by_the_agents_gamma_and_reported_raw(self, agent):
        state, metrics = train(agent.replace(env_params={"porch_reward": 30}))
        history = 30 * np.cumsum(GAMMA ** np.arange(4))
        assert agent.reward_scale(state) == pytest.approx(np.sqrt(np.mean(history**2)), rel=1e-3)
        assert (metrics["episode_return"] == 120).all()

    def test_observation_statistics_are_part_of_the_policy(self, agent):
        state, _ = train(agent)
        moments = state.statistics.observations
        assert moments.mean == pytest.approx(PORCH / 8 + HALL * 7 / 8, rel=0.05)
        shifted = state.statistics._replace(observations=moments._replace(mean=moments.mean + 7))
        found = agent.value(state.replace(statistics=shifted), PORCH + 7)
        assert found == pytest.approx(float(agent.value(state, PORCH)), rel=1e-3)

    def test_gradients_are_clipped_by_their_global_norm(self, agent):
        """Adam's second moments add up to a mean of the squared norm."""
        state, _ = train(agent.replace(max_grad_norm=1e-4, **self.frozen(agent)))
        norm = np.sqrt(optax.tree.get(state.opt_state["critic"], "nu").sum())
        assert 1e-5 < norm < 1.001e-4

    def test_a_window_has_a_return_only_if_an_episode_ended(self, agent):
        limit = {"max_steps_in_episode": 100 if self.bootstraps else 4}
        state, metrics = train(agent.replace(env_params=limit))
        is_empty = metrics["episodes"] == 0
        assert is_empty.any() == self.bootstraps
        assert (np.isnan(metrics["episode_return"]) == is_empty).all()
        assert state.diverged_at == 0

    def test_evaluation_plays_whole_episodes_on_the_current_env_params(self, agent):
        changed = agent.replace(env_params={"hall_reward": 2, "max_steps_in_episode": 3})
        result = jaxac.evaluate(changed, jaxac.init(agent, KEY), KEY, 1000)
        assert set(result.returns.tolist()) == {-6, 6}
        assert (result.lengths == 3).all()
        assert scipy.stats.binomtest(int((result.returns > 0).sum()), 1000).pvalue > 1e-4

    def test_a_run_takes_its_budget_to_within_one_batch(self, agent):
        _, metrics = train(agent.replace(env_params=ONE_STEP))
        taken = metrics["episodes"].sum()
        assert taken == metrics["step"][-1]
        assert abs(TOTAL_STEPS - taken) < agent.batch_steps
        assert (taken <= TOTAL_STEPS) == (agent.num_updates is not None)

    def test_a_run_past_two_billion_steps_keeps_counting_and_its_values(self, agent):
        agent, steps = agent.replace(env_params=ONE_STEP), 2**32 - 9
        old = train(agent)[0].replace(update=jnp.int32(2**30), steps=StepCount.of(steps))
        state = self.further(agent, old)
        assert state.update == 2**30 + 20
        assert state.steps.on_host() == steps + 20 * self.steps_in_a_batch(agent)
        self.assert_values(agent, state, bootstrapped=self.bootstraps)

    def further(self, agent, state):
        return advance(agent, state, 20)[0]

    def steps_in_a_batch(self, agent):
        return agent.batch_steps

    def test_ten_times_the_steps_keep_no_more(self, agent):
        kind = AGENTS[self.name]
        short, long = (kind.create(agent.env.source, total_steps=n) for n in (50_000, 500_000))
        sizes = [memory.bytes_of(jax.eval_shape(jaxac.init, one, KEY)) for one in (short, long)]
        assert sizes[0] == sizes[1]
        assert len(train(agent)[1]["step"]) <= agent.max_records

    def test_a_setting_of_another_agent_is_an_error(self, agent):
        others = {name for kind in AGENTS.values() for name in kind.settings()}
        for name in others - agent.settings().keys():
            with pytest.raises(TypeError, match=f"setting '{name}'"):
                agent.replace(**{name: 1})

    def test_taking_a_run_out_to_evaluate_it_and_resuming_changes_no_bit(self, agent):
        state, updates = jaxac.init(agent, KEY), 0
        for more in (1, 7, 30):
            state, updates = advance(agent, state, more)[0], updates + more
            jaxac.evaluate(agent, state, KEY, 1000)
            state = jax.device_put(jax.device_get(state))
        assert_same_bits(state, advance(agent, jaxac.init(agent, KEY), updates)[0])

    def test_a_nan_is_dated_and_leaves_other_runs_alone(self, agent):
        faulty = agent.replace(env_params={"hall_reward": np.nan})
        assert train(faulty, neighbour=agent)[0].diverged_at == 1
        assert_same_bits(train(agent, neighbour=faulty), train(agent))


class TestPPO(EveryAgent):
    name, settings = "ppo", {"rollout_length": 16, "epochs": 2}


class TestA2C(EveryAgent):
    name, settings = "a2c", {"rollout_length": 4}


class TestTDActorCritic(EveryAgent):
    name, settings = "td_actor_critic", {"critic_learning_rate": None}


class TestReinforce(EveryAgent):
    name, bootstraps = "reinforce", False

    def further(self, agent, state):
        """Its `train` stops where the budget is spent."""
        return jaxac.advance(agent, state, 20)[0]

    def steps_in_a_batch(self, agent):
        return agent.num_envs


REPLAY = {"batch_size": 32, "buffer_size": 2000, "warmup_steps": 256, "tau": 0.05}


class WithBestAction(EveryAgent):
    def test_the_value_is_that_of_the_best_action(self, agent):
        state, _ = train(agent.replace(env_params={"aim": 20, **ONE_STEP}))
        self.assert_values(agent, state, bootstrapped=True)


class TestTD3(WithBestAction):
    name, settings = "td3", REPLAY | {"target_noise": 0}


class TestDDPG(WithBestAction):
    name, settings = "ddpg", REPLAY


class TestDQN(WithBestAction):
    name, discrete, settings = "dqn", True, REPLAY | {"dueling": True}


class TestPQN(WithBestAction):
    name, discrete, settings = "pqn", True, {"rollout_length": 16, "epochs": 2}


@functools.cache
def most_entropy_of_a_squashed_gaussian():
    def entropy(std):
        log_slope = scipy.stats.norm(0, std).expect(
            lambda u: -2 * np.log(np.cosh(u)), lb=-30, ub=30
        )
        return scipy.stats.norm(0, std).entropy() + log_slope

    return -scipy.optimize.minimize_scalar(lambda std: -entropy(std), bounds=(0.5, 1.5)).fun


class Soft(EveryAgent):
    name = "sac"
    settings = REPLAY | {"initial_temperature": 0.1, "temperature_learning_rate": 0}

    def bonus(self, agent, state):
        """Where actions cost nothing, the best policy is the one with the most entropy."""
        entropy = np.log(3) if self.discrete else 2 * most_entropy_of_a_squashed_gaussian()
        return 0.1 * float(agent.reward_scale(state)) * entropy

    def test_the_temperature_brings_the_entropy_to_its_target(self, agent):
        settings = {"temperature_learning_rate": 0.02, "target_entropy": 0.3}
        _, metrics = train(agent.replace(env_params={"aim": 20}, **settings))
        assert metrics["entropy"][-20:].mean() == pytest.approx(0.3, abs=0.05)

    def test_the_temperature_stays_positive_under_steps_far_larger_than_itself(self, agent):
        settings = {"initial_temperature": 1e-3, "temperature_learning_rate": 0.01}
        _, metrics = train(agent.replace(learning_rate=0, **settings))
        assert 0 < metrics["temperature"][metrics["update"] > agent.warmup_updates].min() < 1e-6


class TestSAC(Soft):
    def test_actions_stay_in_bounds_and_reach_their_ends(self, agent):
        super().test_actions_stay_in_bounds_and_reach_their_ends(
            agent.replace(initial_temperature=1e-3)
        )


class TestDiscreteSAC(Soft):
    discrete = True

    def test_the_soft_value_is_the_log_sum_exp_of_the_rewards(self, agent):
        state, _ = train(agent.replace(env_params={"aim": 6, "terminate_at": 1}))
        temperature = 0.1 * float(agent.reward_scale(state))
        exact = temperature * np.log(np.exp(np.array([30, 27, 24]) / temperature).sum())
        assert agent.value(state, HALL) == pytest.approx(exact, abs=0.1)


def test_every_agent_has_a_suite():
    assert {suite.name for name, suite in globals().items() if name.startswith("Test")} == {*AGENTS}
