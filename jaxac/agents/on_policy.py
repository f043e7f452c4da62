"""The one on-policy step: collect a rollout, estimate advantages, descend the loss."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks, losses, returns, rollout, sgd, slices
from jaxac.agents.actor_critic import ActorCritic
from jaxac.agents.base import Report, State
from jaxac.agents.batch_shape import fit_batch_shape
from jaxac.agents.settings import static, traced
from jaxac.envs import Env
from jaxac.normalize import Moments
from jaxac.types import Array, Key, Metrics, PyTree

# The work that a device needs in each gradient step to outweigh averaging gradients with others.
_MIN_FLOPS_PER_SHARD = {"cpu": 1e7, "accelerator": 1e9}


class Sample(NamedTuple):
    """What the loss knows of a transition, beside its observation."""

    action: Array
    log_prob: Array
    advantage: Array
    target: Array


class OnPolicy(ActorCritic):
    rollout_length: int = static(
        64, checks.count, "steps of each environment in one update", parse=float
    )
    epochs: int = static(4, checks.count, "passes over each batch", parse=float)
    minibatches: int = static(4, checks.count, "gradient steps in each pass", parse=float)
    gae_lambda: Array = traced(0.95, checks.fraction, "0 gives one-step targets, 1 gives n-step")
    normalize_advantages: bool = static(
        True, checks.flag, "standardise the advantages of each batch", parse=bool
    )
    clip: Array | None = traced(
        0.2, checks.optional(checks.positive), "how far the probability ratio may move from 1"
    )
    entropy_coefficient: Array = traced(0.01, checks.non_negative, "weight of the entropy bonus")
    value_coefficient: Array = traced(0.5, checks.non_negative, "weight of the critic's loss")

    def step(self, state: State, key: Key) -> tuple[State, Report]:
        rollout_key, shuffle_key = jax.random.split(key)
        running, batch, episodes = rollout.collect(
            self.env,
            self.env_params,
            lambda obs: self.policy(state.params, self.features(state, obs)),
            state.envs.episodes,
            rollout_key,
            self.rollout_length,
            self.info_metrics,
        )
        tracked = self.track_rewards(
            state.replace(envs=state.envs._replace(episodes=running)), batch
        )
        samples, explained_variance = self.samples(tracked, batch)
        params, opt_state, metrics = sgd.descend(
            functools.partial(self.loss, tracked),
            self.optimizer_at(state.update),
            state.params,
            state.opt_state,
            _rows(batch.obs),
            jax.tree.map(_rows, samples),
            shuffle_key,
            epochs=self.epochs,
            minibatches=self.minibatches,
            max_grad_norm=self.max_grad_norm,
            shards=self.shards,
        )
        # Last, so that the loss saw observations as the policy did when it acted.
        state = self.track_observations(tracked, batch).replace(params=params, opt_state=opt_state)
        return state, Report(episodes, metrics | {"explained_variance": explained_variance})

    def samples(self, state: State, batch: rollout.Rollout) -> tuple[Sample, Array]:
        """Advantages by GAE(λ) and the critic's targets, and how well it explained those."""

        def critic(obs: Array) -> Array:
            values = slices.map_over(
                lambda rows: self.critic(state.params, self.features(state, rows)), _rows(obs)
            )
            return values.reshape(obs.shape[:2])

        value = critic(batch.obs)
        td_error = returns.td_error(
            reward=batch.reward / self.reward_scale(state),
            value=value,
            next_value=rollout.next_values(critic, batch, value),
            terminated=batch.done if self.finite_horizon else batch.terminated,
            gamma=self.gamma,
        )
        advantage = returns.discounted_sum(td_error, batch.done, self.gamma * self.gae_lambda)
        target = value + advantage

        errors, targets = Moments.of(advantage, self.shards), Moments.of(target, self.shards)
        unexplained = errors.variance / jnp.where(targets.variance > 0, targets.variance, jnp.inf)
        if self.normalize_advantages:
            advantage = errors.standardize(advantage)
        sample = Sample(batch.action, batch.policy.log_prob(batch.action), advantage, target)
        return sample, jnp.where(targets.variance > 0, 1 - unexplained, 0.0)

    def loss(
        self, state: State, params: PyTree, obs: Array, sample: Sample
    ) -> tuple[Array, Metrics]:
        features = self.features(state, obs)
        policy = self.policy(params, features)
        log_prob, entropy = policy.log_prob(sample.action), policy.entropy()
        log_ratio = log_prob - sample.log_prob
        if self.clip is None:
            policy_loss = losses.policy_gradient(log_prob, sample.advantage)
        else:
            policy_loss = losses.clipped_surrogate(log_ratio, sample.advantage, self.clip)
        value_loss = losses.squared_error(self.critic(params, features), sample.target)
        loss = (
            policy_loss + self.value_coefficient * value_loss - self.entropy_coefficient * entropy
        )
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": losses.approximate_kl(log_ratio),
            "clip_fraction": losses.is_clipped(
                log_ratio, jnp.inf if self.clip is None else self.clip
            ),
        }

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + 4 * self.batch_steps * (self.epochs + 4 * sum(self.hidden))

    def useful_shards(self, devices: list[Any]) -> int:
        flops = self.flops_per_sample * self.batch_steps // self.minibatches
        least = _MIN_FLOPS_PER_SHARD["cpu" if devices[0].platform == "cpu" else "accelerator"]
        return max(
            shards
            for shards in range(1, max(min(len(devices), int(flops / least)), 1) + 1)
            if self.num_envs % shards == 0 and self.batch_steps % (shards * self.minibatches) == 0
        )

    @classmethod
    def adapt_defaults(
        cls, env: Env, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        shape = {name: settings[name] for name in ("num_envs", "rollout_length", "minibatches")}
        free = shape.keys() - given.keys() - cls.fixed.keys()
        fitted = fit_batch_shape(settings["total_steps"], **shape, free=free)
        return super().adapt_defaults(env, settings, given) | fitted

    def check(self) -> None:
        super().check()
        if self.batch_steps % self.minibatches:
            raise ValueError(
                f"minibatches={self.minibatches} does not divide the batch of num_envs × "
                f"rollout_length = {self.num_envs} × {self.rollout_length} = {self.batch_steps}"
            )


def _rows(array: Array) -> Array:
    """Merges the axes of time and environment."""
    return array.reshape(-1, *array.shape[2:])
