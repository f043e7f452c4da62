"""The on-policy step after every environment step, with optional eligibility traces."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxac import checks, rollout
from jaxac.agents.base import State
from jaxac.agents.on_policy import TEXTBOOK, OnPolicy, Sample
from jaxac.agents.settings import traced
from jaxac.features import Features
from jaxac.types import Array, Key, Metrics, PyTree


class TDActorCritic(OnPolicy):
    """One-step actor-critic (Sutton and Barto, 2018, section 13.5, without its factor γ^t).

    After every step, averaged over the environments:

        δ = r + γ (1 − terminated) V(s') − V(s)
        θ ← θ + learning_rate · δ ∇ log π(a|s)
        φ ← φ + critic_learning_rate · δ ∇ V(s)

    Every refinement is off by default, so with `optimizer="sgd"` the update is exactly this.
    With `trace_decay` λ, each gradient ∇ becomes the trace z ← γ λ z + ∇ (section 13.6).
    """

    trace_decay: Array | None = traced(
        None, checks.optional(checks.fraction), "λ of eligibility traces; None keeps none"
    )

    fixed: ClassVar[Mapping[str, Any]] = TEXTBOOK
    defaults: ClassVar[Mapping[str, Any]] = {
        "num_envs": 32,
        "gamma": 0.97,
        "learning_rate": 1e-4,
        "critic_learning_rate": 5e-3,
        "anneal": False,
        "entropy_coefficient": 0.0,
        "max_grad_norm": math.inf,
        "normalize_observations": False,
        "normalize_rewards": False,
    }

    def init(self, key: Key) -> State:
        state = super().init(key)
        if self.trace_decay is None:
            return state
        traces = jnp.zeros((self.num_envs, ravel_pytree(state.params)[0].size), jnp.float32)
        return state.replace(envs=state.envs._replace(traces=traces))

    def samples(self, state: State, batch: rollout.Rollout) -> tuple[Sample, Metrics]:
        sample, metrics = super().samples(state, batch)
        if self.trace_decay is None:
            return sample, metrics
        return sample._replace(extra=state.envs.traces[None]), metrics

    def loss(self, params: PyTree, features: Features, sample: Sample) -> tuple[Array, Metrics]:
        loss, metrics = super().loss(params, features, sample)
        if self.trace_decay is None:
            return loss, metrics
        # The loss has this step's gradient. A term linear in the parameters adds the earlier ones.
        return loss - sample.advantage * (sample.extra @ ravel_pytree(params)[0]), metrics

    def learn(self, state: State, batch: rollout.Rollout, key: Key) -> tuple[State, Metrics]:
        learned, metrics = super().learn(state, batch, key)
        if self.trace_decay is None:
            return learned, metrics

        def log_prob_plus_value(params: PyTree, obs: PyTree, carry: PyTree, action: Array) -> Array:
            features, _ = self.encode(params, self.features(state, obs), carry)
            return self.policy(params, features).log_prob(action) + self.critic(params, features)

        def gradient(*step: PyTree) -> Array:
            return ravel_pytree(jax.grad(log_prob_plus_value)(state.params, *step))[0]

        latest = jax.vmap(gradient)(*rollout.as_rows((batch.obs, batch.carry, batch.action)))
        decay = jnp.where(batch.done[0], 0.0, self.gamma * self.trace_decay)
        traces = decay[:, None] * (state.envs.traces + latest)
        return learned.replace(envs=learned.envs._replace(traces=traces)), metrics
