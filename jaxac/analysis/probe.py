"""The mean and variance of every estimator of the policy gradient, on the same episodes."""

import functools
import itertools
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks, episodes, estimators, returns
from jaxac.agents import State
from jaxac.agents.actor_critic import ActorCritic
from jaxac.analysis.exact import check_actor, is_tabular, solve_exactly
from jaxac.envs.spaces import Discrete
from jaxac.rollout import Rollout
from jaxac.slices import largest_divisor
from jaxac.types import Array, Key

_ROWS_AT_A_TIME = 8192


class Estimate(NamedTuple):
    """Of one episode's estimate. Vectors follow the actor's flattened parameters."""

    mean: Array
    mean_error: Array  # the standard error of each entry of `mean`, and so of `bias`
    variance: Array  # the trace of the covariance
    variance_error: Array
    bias: Array | None  # `mean` less the exact gradient, on a tabular task


class _Plan(NamedTuple):
    batches: int
    batch_size: int
    max_episode_steps: int
    n_steps: tuple[int, ...]
    gae_lambdas: tuple[float, ...]
    discount_steps: bool


def probe_gradients(
    agent: ActorCritic,
    state: State,
    key: Key,
    *,
    batches: int = 32,
    batch_size: int = 16,
    n_steps: Sequence[int] = (4,),
    gae_lambdas: Sequence[float] = (0.9,),
    discount_steps: bool = True,
    values: Array | None = None,
    max_episode_steps: int | None = None,
) -> dict[str, Estimate]:
    """Plays `batches` × `batch_size` whole episodes, and gives an `Estimate` for each estimator.

    A constant baseline comes from the other episodes of its batch, and standard errors from the
    spread between batches. Estimators that need V use `values`, a table by `Discrete` observation,
    or else the agent's critic; without either, they are left out. Rewards are in raw units.
    """
    check_actor(agent)
    agent.check_state(state, "params")
    checks.tuple_of(checks.fraction)("gae_lambdas", gae_lambdas)
    if max_episode_steps is None:
        own = getattr(agent, "max_episode_steps", None)
        max_episode_steps = own or episodes.required_limit(agent.env, agent.env_params)
    plan = _Plan(
        checks.count("batches", batches),
        checks.count("batch_size", batch_size),
        checks.count("max_episode_steps", max_episode_steps),
        checks.tuple_of(checks.count)("n_steps", n_steps),
        tuple(gae_lambdas),
        checks.flag("discount_steps", discount_steps),
    )
    episodes.check_room(agent.env, agent.env_params, plan.max_episode_steps)
    if min(plan.batches, plan.batch_size) < 2:
        raise ValueError("batches and batch_size must each be at least 2")
    space = agent.env.observations
    table = None if values is None else jnp.asarray(values, jnp.float32)
    if table is not None and not (isinstance(space, Discrete) and table.shape == (space.size,)):
        raise ValueError("values must have one entry for each value of a Discrete observation")

    found = _probe(agent, state, checks.random_key(key), table, plan)
    exact = solve_exactly(agent, state).gradient if is_tabular(agent) else None
    return {
        name: one._replace(bias=None if exact is None else one.mean - exact)
        for name, one in found.items()
    }


@functools.partial(jax.jit, static_argnames="plan")
def _probe(
    agent: ActorCritic, state: State, key: Key, table: Array | None, plan: _Plan
) -> OrderedDict[str, Estimate]:
    log_prob, actor = agent.log_prob_function(state), state.params["actor"]

    # JAX would sort a plain dict, and this one is in the order of the ladder.
    def one_batch(key: Key) -> OrderedDict[str, tuple[Array, Array]]:
        batch, _ = episodes.play(
            agent.env,
            agent.env_params,
            agent.behaviour(state),
            key,
            plan.batch_size,
            plan.max_episode_steps,
            carry=agent.first_carry(plan.batch_size),
        )
        weights = _weights(agent, state, batch, table, plan)
        stacked = jnp.stack(list(weights.values()))
        gradients = estimators.map_gradients(lambda each: each, log_prob, actor, batch, stacked)
        moments = zip(gradients.mean(0), gradients.var(0).sum(-1), strict=True)
        return OrderedDict(zip(weights, moments, strict=True))

    rows = plan.batch_size * episodes.buffer_length(plan.max_episode_steps)
    together = largest_divisor(plan.batches, min(_ROWS_AT_A_TIME // rows, 256))
    moments = jax.lax.map(one_batch, jax.random.split(key, plan.batches), batch_size=together)
    return OrderedDict((name, _summary(*each)) for name, each in moments.items())


def _weights(
    agent: ActorCritic, state: State, batch: Rollout, table: Array | None, plan: _Plan
) -> dict[str, Array]:
    """Each estimator's w_t, by the functions that training uses."""
    value = next_value = None
    if table is not None:
        value, next_value = table[batch.obs], table[batch.next_obs]
    elif agent.has_critic:
        value, next_value = (
            agent.values(state, *seen) * agent.reward_scale(state)
            for seen in ((batch.obs, batch.carry), (batch.next_obs, batch.next_carry))
        )

    weights = {
        f"{credit}, {baseline}".removesuffix(", none"): estimators.monte_carlo(
            batch,
            agent.gamma,
            credit,
            baseline,
            plan.discount_steps,
            value,
            agent.log_prob_function(state),
            state.params["actor"],
        )
        for credit, baseline in itertools.product(estimators.CREDITS, estimators.BASELINES)
        if baseline != "value" or (credit == "to_go" and value is not None)
    }
    if value is None or next_value is None:
        return weights

    td_error = agent.td_errors(batch, value, next_value) * estimators.step_weights(batch, 1.0)
    advantages = {
        **{
            f"gae({decay:g})": returns.discounted_sum(td_error, batch.done, agent.gamma * decay)
            for decay in plan.gae_lambdas
        },
        **{
            f"{n}-step": estimators.n_step(td_error, batch.done, agent.gamma, n)
            for n in plan.n_steps
        },
        "td": td_error,
    }
    scale = estimators.step_weights(batch, agent.gamma if plan.discount_steps else 1.0)
    return weights | {name: scale * advantage for name, advantage in advantages.items()}


def _summary(means: Array, variances_within: Array) -> Estimate:
    """From each batch's mean and the variance within it. Only batches are independent."""
    batches, mean = len(means), means.mean(0)
    between = jnp.square(means - mean).sum(-1) * batches / (batches - 1)
    variances = variances_within + between

    def standard_error(samples: Array) -> Array:
        return samples.std(0, ddof=1) / batches**0.5

    return Estimate(mean, standard_error(means), variances.mean(), standard_error(variances), None)
