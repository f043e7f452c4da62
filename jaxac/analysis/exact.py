"""A policy's exact values and gradient on a tabular task, by linear algebra."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxac.agents import State
from jaxac.agents.actor_critic import ActorCritic
from jaxac.distributions import Categorical
from jaxac.envs.varied import Varied
from jaxac.episodes import LONGEST_EPISODE
from jaxac.types import Array, PyTree


class Solution(NamedTuple):
    objective: Array  # J, the expected discounted return up to the time limit
    gradient: Array  # of J by the actor's parameters, flattened
    values: Array  # of each state, with all of the time limit ahead


def is_tabular(agent: ActorCritic) -> bool:
    from jaxac.envs.textbook import follows_its_arrays

    is_plain = agent.memory is None and not isinstance(agent.env, Varied)
    return is_plain and follows_its_arrays(agent.env.source)


def check_actor(agent: ActorCritic) -> None:
    if not (isinstance(agent, ActorCritic) and agent.has_actor):
        raise TypeError(
            f"policy gradients need an on-policy agent with an actor, not {type(agent).__name__}"
        )


def solve_exactly(agent: ActorCritic, state: State) -> Solution:
    """Evaluates the policy of `state` on the agent's `TabularMDP`, with no sampling."""
    check_actor(agent)
    if not is_tabular(agent):
        raise TypeError(
            "only a plain TabularMDP can be solved exactly, with fixed env_params and no memory; "
            f"not this agent on {agent.env.name}"
        )
    agent.check_state(state, "params")
    return _solve(agent, state)


@jax.jit
def _solve(agent: ActorCritic, state: State) -> Solution:
    mdp = agent.env_params

    def objective(actor: PyTree) -> tuple[Array, Array]:
        params = state.params | {"actor": actor}
        features, _ = agent.encode(params, agent.features(state, mdp.observations), None)
        policy = agent.policy(params, features)
        assert isinstance(policy, Categorical)
        chance = jax.nn.softmax(policy.logits)[..., None] * mdp.transitions
        chance *= ~mdp.terminal[:, None, None]
        rewards = (chance * mdp.rewards).sum((1, 2))
        values = _power_series(agent.gamma * chance.sum(1), rewards, mdp.max_steps_in_episode)
        return mdp.start @ values, values

    with jax.default_matmul_precision("highest"):
        (value, values), gradient = jax.value_and_grad(objective, has_aux=True)(
            state.params["actor"]
        )
    return Solution(value, ravel_pytree(gradient)[0], values)


def _power_series(matrix: Array, vector: Array, terms: Array) -> Array:
    """Σ_{t<terms} matrix^t vector, by repeated squaring, so that `terms` may be traced."""
    terms = jnp.minimum(terms, LONGEST_EPISODE).astype(jnp.int32)

    def double(
        carry: tuple[Array, Array, Array], bit: Array
    ) -> tuple[tuple[Array, Array, Array], None]:
        total, power, block = carry  # `block` sums 2^bit terms, and `power` is matrix^(2^bit)
        total = jnp.where((terms >> bit) & 1, block + power @ total, total)
        return (total, power @ power, block + power @ block), None

    first = (jnp.zeros_like(vector), matrix, vector)
    return jax.lax.scan(double, first, jnp.arange(LONGEST_EPISODE.bit_length()))[0][0]
