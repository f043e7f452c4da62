"""The on-policy step on whole episodes."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks, episodes, estimators, returns, rollout, sgd
from jaxac.agents.base import State
from jaxac.agents.on_policy import TEXTBOOK, OnPolicy, Sample
from jaxac.agents.settings import AUTO, static
from jaxac.envs import Env
from jaxac.features import Features
from jaxac.normalize import Moments, explained_variance
from jaxac.parallel import varying_like, zeros_unless
from jaxac.types import Array, Key, Metrics, PyTree


class _Step(NamedTuple):
    live: Array | None
    scale: Array
    value: Array | None


class Reinforce(OnPolicy):
    """Monte Carlo policy gradient (Williams, 1992).

    Each update plays `num_envs` whole episodes, and ascends their mean of
    Σ_t (G_t − b) ∇ log π(a_t|s_t). Nothing is bootstrapped: the time limit ends an episode.
    """

    credit: str = static(
        "to_go",
        checks.one_of(estimators.CREDITS),
        "total return, or to_go from the step",
        parse=str,
    )
    baseline: str = static(
        "value", checks.one_of(estimators.BASELINES), ", ".join(estimators.BASELINES), parse=str
    )
    discount_steps: bool = static(False, checks.flag, "weight step t by gamma^t", parse=bool)
    update_each_step: bool = static(
        False, checks.flag, "one gradient step for each time step, not one for all", parse=bool
    )
    max_episode_steps: int = static(
        AUTO, checks.count, "room for the longest episode; the time limit", parse=float
    )

    fixed: ClassVar[Mapping[str, Any]] = {**TEXTBOOK, "finite_horizon": True}
    defaults: ClassVar[Mapping[str, Any]] = {
        "num_envs": 4,
        "gamma": 0.97,
        "activation": "relu",
        "learning_rate": 3e-3,
        "entropy_coefficient": 0.0,
        "max_grad_norm": math.inf,
    }

    def collect(self, state: State, key: Key) -> tuple[State, rollout.Rollout, rollout.Episodes]:
        return state, *episodes.play(
            self.env,
            self.env_params,
            self.behaviour(state),
            key,
            self.num_envs,
            self.max_episode_steps,
            self.info_metrics,
            self.first_carry(self.num_envs),
        )

    def samples(self, state: State, batch: rollout.Rollout) -> tuple[Sample, Metrics]:
        batch = batch._replace(reward=batch.reward / self.reward_scale(state))
        value = (
            self.values(state, batch.obs, batch.carry, _used_rows(batch))
            if self.has_critic
            else None
        )
        weight = estimators.monte_carlo(
            batch,
            self.gamma,
            self.credit,
            self.baseline,
            self.discount_steps,
            value,
            self.log_prob_function(state),
            state.params["actor"],
        )
        target = returns.discounted_sum(batch.reward, batch.done, self.gamma)
        scale = estimators.step_weights(batch, self.gamma if self.discount_steps else 1.0)
        extra = _Step(batch.live, scale, value)
        sample = Sample(batch.action, batch.policy.log_prob(batch.action), weight, target, extra)
        if value is None:
            return sample, {}
        errors, targets = (Moments.of(x, where=batch.live) for x in (target - value, target))
        return sample, {"explained_variance": explained_variance(errors, targets)}

    def loss(self, params: PyTree, features: Features, sample: Sample) -> tuple[Array, Metrics]:
        live, scale, old_value = sample.extra
        if self.update_each_step and self.has_critic:
            # As in the textbook, the baseline has learned from the episode's earlier steps.
            value = jax.lax.stop_gradient(self.critic(params, features))
            sample = sample._replace(advantage=sample.advantage + scale * (old_value - value))
        loss, metrics = super().loss(params, features, sample)
        # A sum over time and a mean over episodes: dividing by the random count of steps is biased.
        rows_per_episode = 1 if self.update_each_step else self.batch_steps // self.num_envs
        metrics = {name: jnp.where(live, values, 0) for name, values in metrics.items()}
        return jnp.where(live, rows_per_episode * loss, 0), metrics | {"live": live}

    def loss_through_time(
        self, state: State, params: PyTree, carry: Array, steps: PyTree
    ) -> tuple[Array | None, tuple[Array, Metrics]]:
        """Skips the stretches after the last episode's end, as playing did."""
        # Recomputed for the gradient, or the skipped ones would store their activations too.
        of_stretch = jax.checkpoint(super().loss_through_time)

        def if_live(carry: Array, steps: PyTree) -> PyTree:
            return zeros_unless(steps[1].extra.live, of_stretch, state, params, carry, steps)

        length = min(self.max_episode_steps, episodes.STRETCH)
        stretches = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), steps)
        last, results = jax.lax.scan(if_live, varying_like(carry, params), stretches)
        return last, rollout.as_rows(results)

    def schedule(self, batch: rollout.Rollout, key: Key) -> sgd.Schedule:
        assert batch.live is not None
        if self.learns_from_sequences:
            return sgd.Schedule(1, None)
        if self.update_each_step:
            order = jnp.arange(batch.live.size).reshape(batch.live.shape)
            return sgd.Schedule(len(order), order, _used_rows(batch))
        return sgd.Schedule(1, None, _used_rows(batch))

    def learn(self, state: State, batch: rollout.Rollout, key: Key) -> tuple[State, Metrics]:
        state, metrics = super().learn(state, batch, key)
        live_share = metrics.pop("live")
        per_step = metrics.keys() - {"gradient_norm", "explained_variance"}
        return state, metrics | {name: metrics[name] / live_share for name in per_step}

    @property
    def learns_from_sequences(self) -> bool:
        return self.memory is not None and not self.update_each_step

    @property
    def has_critic(self) -> bool:
        return self.baseline == "value"

    @property
    def batch_steps(self) -> int:
        return self.num_envs * episodes.buffer_length(self.max_episode_steps)

    @property
    def num_updates(self) -> None:
        return None

    def useful_shards(self, devices: list[Any]) -> int:
        return 1

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        adapted = super().adapt_defaults(env, params, settings, given)
        if "max_episode_steps" not in given:
            adapted["max_episode_steps"] = episodes.required_limit(env, params)
        return adapted

    def check(self) -> None:
        super().check()
        if self.baseline in ("mean", "least_variance") and self.num_envs < 2:
            raise ValueError(
                f"baseline={self.baseline!r} comes from the batch's other episodes, "
                "so num_envs must be at least 2"
            )
        if self.critic_learning_rate is not None and not self.has_critic:
            raise ValueError(f"critic_learning_rate is not used with baseline={self.baseline!r}")
        if self.discount_steps and self.credit == "total":
            raise ValueError(
                "discount_steps is not used with credit='total', which discounts already"
            )
        episodes.check_room(self.env, self.env_params, self.max_episode_steps)


def _used_rows(batch: rollout.Rollout) -> Array:
    """Up to the longest episode's end."""
    assert batch.live is not None
    return batch.live.any(1).sum() * batch.live.shape[1]
