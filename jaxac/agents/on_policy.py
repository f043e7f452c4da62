"""The one on-policy step: collect a rollout, estimate advantages, descend the loss."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxac import checks, losses, returns, rollout, sgd
from jaxac.agents.actor_critic import ActorCritic
from jaxac.agents.base import Report, State
from jaxac.agents.batch_shape import fit_batch_shape, fit_whole_sequences
from jaxac.agents.settings import static, traced
from jaxac.envs import Env
from jaxac.features import Features
from jaxac.normalize import Moments, explained_variance
from jaxac.types import Array, Key, Metrics, PyTree

# The work that a device needs in each gradient step to outweigh averaging gradients with others.
_MIN_FLOPS_PER_SHARD = {"cpu": 1e7, "accelerator": 1e9}
# Each core repeats the optimiser's step, which only enough rows make up for.
_MOST_CPU_WEIGHTS_PER_ROW, _ALWAYS_ENOUGH_ROWS = 500, 512

# Settings that an agent may fix: one gradient step on each batch, and nothing between the
# advantages and the update.
ONE_PASS = {"epochs": 1, "minibatches": 1, "clip": None}
TEXTBOOK = {
    **ONE_PASS,
    "rollout_length": 1,
    "gae_lambda": 0.0,
    "normalize_advantages": False,
    "value_coefficient": 1.0,
}


class Sample(NamedTuple):
    """What the loss knows of a transition, beside its observation."""

    action: Array
    log_prob: Array
    advantage: Array
    target: Array
    extra: PyTree = None  # for a subclass's loss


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
    entropy_fade: Array = traced(
        0.0, checks.fraction, "last share of the run, over which that weight falls to 0"
    )
    value_coefficient: Array = traced(0.5, checks.non_negative, "weight of the critic's loss")

    def step(self, state: State, key: Key) -> tuple[State, Report]:
        rollout_key, learning_key = jax.random.split(key)
        state, batch, episodes = self.collect(state, rollout_key)
        state = self.track_rewards(state, batch)
        state, metrics = self._faded(state).learn(state, batch, learning_key)
        steps = None if batch.live is None else batch.live.sum(dtype=jnp.int32)
        # Last, so that the loss saw observations as the policy did when it acted.
        return self.track_observations(state, batch), Report(episodes, metrics, steps)

    def _faded(self, state: State) -> Self:
        """With the entropy's weight for this point of the run."""
        left = jnp.minimum(self.share_left(state) / jnp.maximum(self.entropy_fade, 1e-12), 1)
        return dataclasses.replace(self, entropy_coefficient=left * self.entropy_coefficient)

    def collect(self, state: State, key: Key) -> tuple[State, rollout.Rollout, rollout.Episodes]:
        return self.roll_out(state, self.behaviour(state), key, self.rollout_length)

    def learn(self, state: State, batch: rollout.Rollout, key: Key) -> tuple[State, Metrics]:
        samples, critic_metrics = self.samples(state, batch)
        if self.learns_from_sequences:
            assert batch.carry is not None
            starts = jnp.roll(batch.done, 1, 0).at[0].set(False)
            obs, samples, starts = rollout.swap_time_and_batch((batch.obs, samples, starts))
            row_loss, data = self._loss_of_sequences, (samples, batch.carry[0], starts)
        else:
            obs, data = rollout.as_rows((batch.obs, (samples, batch.carry)))
            row_loss = self._loss_of_steps
        params, opt_state, metrics = sgd.descend(
            functools.partial(row_loss, state),
            self.optimizer_at(self.share_left(state)),
            state.params,
            state.opt_state,
            obs,
            data,
            self.schedule(batch, key),
            self.max_grad_norm,
            self.shards,
        )
        return state.replace(params=params, opt_state=opt_state), metrics | critic_metrics

    def samples(self, state: State, batch: rollout.Rollout) -> tuple[Sample, Metrics]:
        """Advantages by GAE(λ), and the critic's targets."""
        batch = batch._replace(reward=batch.reward / self.reward_scale(state))
        value = self.values(state, batch.obs, batch.carry)
        next_value = rollout.next_values(functools.partial(self.values, state), batch, value)
        td_error = self.td_errors(batch, value, next_value)
        advantage = returns.discounted_sum(td_error, batch.done, self.gamma * self.gae_lambda)
        target = value + advantage

        errors, targets = Moments.of(advantage, self.shards), Moments.of(target, self.shards)
        if self.normalize_advantages:
            advantage = errors.standardize(advantage)
        sample = Sample(batch.action, batch.policy.log_prob(batch.action), advantage, target)
        return sample, {"explained_variance": explained_variance(errors, targets)}

    def loss(self, params: PyTree, features: Features, sample: Sample) -> tuple[Array, Metrics]:
        policy = self.policy(params, features)
        log_prob, entropy = policy.log_prob(sample.action), policy.entropy()
        log_ratio = log_prob - sample.log_prob
        if self.clip is None:
            policy_loss = losses.policy_gradient(log_prob, sample.advantage)
            clipped = jnp.zeros_like(log_ratio, bool)
        else:
            policy_loss = losses.clipped_surrogate(log_ratio, sample.advantage, self.clip)
            clipped = losses.is_clipped(log_ratio, self.clip)
        loss = policy_loss - self.entropy_coefficient * entropy
        metrics = {
            "policy_loss": policy_loss,
            "entropy": entropy,
            "approx_kl": losses.approximate_kl(log_ratio),
            "clip_fraction": clipped,
        }
        if self.has_critic:
            metrics["value_loss"] = losses.squared_error(
                self.critic(params, features), sample.target
            )
            loss += self.value_coefficient * metrics["value_loss"]
        return loss, metrics

    def _loss_of_steps(
        self, state: State, params: PyTree, obs: PyTree, data: PyTree
    ) -> tuple[Array, Metrics]:
        sample, carry = data
        return self.loss(params, self.encode(params, self.features(state, obs), carry)[0], sample)

    def _loss_of_sequences(
        self, state: State, params: PyTree, obs: PyTree, data: PyTree
    ) -> tuple[Array, Metrics]:
        """Each row is one environment's rollout, replayed from the carry that it began with."""
        sample, carry, starts = data
        steps = rollout.swap_time_and_batch((obs, sample, starts))
        return self.loss_through_time(state, params, carry, steps)[1]

    def loss_through_time(
        self, state: State, params: PyTree, carry: Array, steps: PyTree
    ) -> tuple[Array | None, tuple[Array, Metrics]]:
        """The last carry, and the loss and metrics of every step."""
        obs, sample, starts = steps
        features, last = self.encode(params, self.features(state, obs), carry, starts)
        return last, self.loss(params, *rollout.as_rows((features, sample)))

    def schedule(self, batch: rollout.Rollout, key: Key) -> sgd.Schedule:
        rows = batch.reward.shape[1] if self.learns_from_sequences else batch.reward.size
        return sgd.shuffled(key, rows, self.epochs, self.minibatches)

    @property
    def learns_from_sequences(self) -> bool:
        return self.memory is not None and self.rollout_length > 1

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + 4 * self.batch_steps * (self.epochs + 4 * self.units)

    @property
    def is_too_small_for_threads(self) -> bool:
        return self._step_flops < 2 * _MIN_FLOPS_PER_SHARD["cpu"]

    @property
    def _step_flops(self) -> int:
        return self.flops_per_sample * self.batch_steps // self.minibatches

    def useful_shards(self, devices: list[Any]) -> int:
        least: float = _MIN_FLOPS_PER_SHARD["accelerator"]
        if devices[0].platform == "cpu":
            weights = self.flops_per_sample / 6
            fewest_rows = min(weights / _MOST_CPU_WEIGHTS_PER_ROW, _ALWAYS_ENOUGH_ROWS)
            least = max(_MIN_FLOPS_PER_SHARD["cpu"], fewest_rows * self.flops_per_sample)
        rows = self.num_envs if self.learns_from_sequences else self.batch_steps
        return max(
            shards
            for shards in range(1, max(min(len(devices), int(self._step_flops / least)), 1) + 1)
            if self.num_envs % shards == 0 and rows % (shards * self.minibatches) == 0
        )

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        shape = {name: settings[name] for name in ("num_envs", "rollout_length", "minibatches")}
        free = shape.keys() - given.keys() - cls.fixed.keys()
        fit = fit_batch_shape if settings["memory"] is None else fit_whole_sequences
        fitted = fit(settings["total_steps"], **shape, free=free)
        if (
            fitted["num_envs"] * fitted["rollout_length"] == 1
            and "normalize_advantages" not in given
        ):
            fitted["normalize_advantages"] = False
        return super().adapt_defaults(env, params, settings, given) | fitted

    def check(self) -> None:
        super().check()
        if self.normalize_advantages and self.batch_steps == 1:
            raise ValueError("normalize_advantages would make the only advantage of a batch 0")
        if self.learns_from_sequences and self.num_envs % self.minibatches:
            raise ValueError(
                f"with memory, a minibatch holds whole rollouts, so minibatches={self.minibatches} "
                f"must divide num_envs={self.num_envs}"
            )
        if self.batch_steps % self.minibatches:
            raise ValueError(
                f"minibatches={self.minibatches} does not divide the batch of num_envs × "
                f"rollout_length = {self.num_envs} × {self.rollout_length} = {self.batch_steps}"
            )
