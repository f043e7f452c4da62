"""What SAC and TD3 share: an actor, and an ensemble of Q critics that runs as one network."""

import functools

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents.networked import applied
from jaxac.agents.off_policy import OffPolicy
from jaxac.agents.settings import static
from jaxac.distributions import chosen
from jaxac.envs import Env
from jaxac.envs.params import is_traced
from jaxac.envs.spaces import Discrete
from jaxac.features import Features
from jaxac.types import Array, Key, PyTree


class QActorCritic(OffPolicy):
    num_critics: int = static(2, checks.count, "critics; targets use their least", parse=float)
    policy_delay: int = static(
        1, checks.count, "critics' steps for each of the actor and the targets", parse=float
    )

    def initial_params(
        self, actor_key: Key, critic_key: Key, features: Features
    ) -> dict[str, PyTree]:
        inputs = self._critic_inputs(features, jnp.zeros(self.env.actions.size, jnp.float32))
        critic_keys = jax.random.split(critic_key, self.num_critics)
        critics = jax.vmap(self.critic_body(self._q_outputs).init, (0, None))(critic_keys, inputs)
        actor = self.actor_body(self.actor_outputs).init(actor_key, features.actor)
        return {"actor": actor["params"], "critic": critics["params"]}

    def actor(self, params: PyTree, features: Features) -> Array:
        return applied(self.actor_body(self.actor_outputs), params["actor"], features.actor)

    def q_values(self, params: PyTree, features: Features, action: Array | None = None) -> Array:
        """Along a leading axis, each critic's Q of a continuous action or of all discrete ones."""
        inputs = self._critic_inputs(features, action)
        # With one shared input, the first product would put the critics last, and need a transpose.
        inputs = jnp.broadcast_to(inputs, (self.num_critics, *inputs.shape))
        critic = functools.partial(applied, self.critic_body(self._q_outputs))
        q = jax.vmap(critic)(params["critic"], inputs)
        return q if self.is_discrete else q[..., 0]

    def q_taken(self, params: PyTree, features: Features, action: Array) -> Array:
        q = self.q_values(params, features, action)
        return chosen(q, action[..., 0]) if self.is_discrete else q

    @property
    def delay(self) -> int:
        return self.policy_delay

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.env.actions, Discrete)

    @property
    def actor_outputs(self) -> int:
        return self.env.actions.size

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + 32 * self.num_critics * self.batch_size * self.units

    @property
    def _q_outputs(self) -> int:
        return self.env.actions.size if self.is_discrete else 1

    def _critic_inputs(self, features: Features, action: Array | None) -> Array:
        if self.is_discrete or action is None:
            return features.critic
        return jnp.concatenate([features.critic, action], -1)

    @classmethod
    def hidden_after_own_network(cls, env: Env) -> tuple[int, ...]:
        """A continuous action joins a critic after that network, and needs layers of its own."""
        return () if isinstance(env.actions, Discrete) else cls.default_settings()["hidden"]

    def check(self) -> None:
        super().check()
        if self.is_discrete:
            return
        if not self.has_hidden_layers or (callable(self.network) and not self.hidden):
            setting = "hidden=()" if self.has_hidden_layers else f"network={self.network!r}"
            raise ValueError(
                f"{setting} makes Q linear in a continuous action, "
                "so that it has no best one inside the bounds"
            )
        if not is_traced(self.env_params) and not self._has_bounded_actions():
            raise ValueError(
                f"{type(self).__name__} squashes actions into their bounds, but some of "
                f"{self.env.name}'s {self.env.actions.size} have none; declare them, or use ppo"
            )

    def _has_bounded_actions(self) -> bool:
        with jax.ensure_compile_time_eval():
            ones = jnp.ones(self.env.actions.size)
            low, lower, high, higher = (
                self.env.to_action(size * ones, self.env_params) for size in (-2, -1e6, 2, 1e6)
            )
            same = jax.tree.map(jnp.array_equal, (low, high), (lower, higher))
            return jax.tree.all(same)
