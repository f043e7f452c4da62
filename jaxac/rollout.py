"""Steps a batch of environments under a policy, and starts new episodes as old ones end."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxac import gpu, memory, starts
from jaxac.distributions import Categorical, Distribution, Gaussian
from jaxac.envs import Env, Start, Timestep
from jaxac.envs.spaces import Discrete
from jaxac.gpu import packing, point_updates
from jaxac.parallel import anywhere, varying_like
from jaxac.starts import Supply
from jaxac.types import Array, Key, Metrics, PyTree

# From a batch of raw observations.
Policy: TypeAlias = Callable[[Array], Distribution]


class Envs(NamedTuple):
    """A batch of running episodes. Every leaf has one row for each environment."""

    now: Start
    identity: Array  # decides an environment's random numbers, whichever device it is on
    episode_return: Array
    episode_length: Array


class Rollout(NamedTuple):
    """Transitions, with the leading axes time and environment."""

    obs: Array
    policy: Distribution
    action: Array  # as sampled, before it is brought into the environment's bounds
    reward: Array
    next_obs: Array  # before any reset
    terminated: Array
    truncated: Array
    live: Array | None = None  # in a batch of whole episodes, the rows up to each one's end

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Episodes(NamedTuple):
    """How many episodes ended, and sums over them."""

    number: Array
    totals: Metrics


def start(env: Env, params: PyTree, key: Key, num_envs: int) -> Envs:
    return Envs(
        now=jax.vmap(env.reset, (0, None))(jax.random.split(key, num_envs), params),
        identity=jnp.arange(num_envs, dtype=jnp.int32),
        episode_return=jnp.zeros(num_envs, jnp.float32),
        episode_length=jnp.zeros(num_envs, jnp.int32),
    )


def action_noise(env: Env, key: Key, batch_shape: tuple[int, ...] = ()) -> Array:
    family = Categorical if isinstance(env.actions, Discrete) else Gaussian
    return family.noise(key, (*batch_shape, env.actions.size))


def draw(env: Env, key: Key, identities: Array, length: int) -> tuple[Key, tuple[Array, Key]]:
    """Each environment's key for resets, and its action noise and keys for `length` steps."""

    def one(identity: Array) -> tuple[Key, tuple[Array, Key]]:
        reset_key, noise_key, step_key = jax.random.split(jax.random.fold_in(key, identity), 3)
        noise = action_noise(env, noise_key, (length,))
        return reset_key, (noise, jax.random.split(step_key, length))

    return jax.vmap(one, out_axes=(0, 1))(identities)


def step(
    env: Env, params: PyTree, policy: Policy, now: Start, noise: Array, keys: Key
) -> tuple[Rollout, Timestep]:
    """One step of every environment."""
    distribution = policy(now.obs)
    sample = distribution.sample(noise)
    action = jax.vmap(env.to_action, (0, None))(sample, params)
    env_step = point_updates.as_selects(env.step) if gpu.is_target() else env.step
    result = jax.vmap(env_step, (0, 0, 0, None))(keys, now.state, action, params)
    ends = result.terminated, result.truncated
    return Rollout(now.obs, distribution, sample, result.reward, result.obs, *ends), result


def collect(
    env: Env,
    params: PyTree,
    policy: Policy,
    envs: Envs,
    key: Key,
    length: int,
    info_metrics: tuple[str, ...] = (),
) -> tuple[Envs, Rollout, Episodes]:
    """`length` steps of every environment."""
    reset_keys, randomness = draw(env, key, envs.identity, length)

    def reset(key: Key) -> Start:
        return env.reset(key, params)

    def advance(supply: Supply, carry: tuple[Envs, PyTree], randomness: PyTree) -> PyTree:
        envs, stock = carry
        transition, result = step(env, params, policy, envs.now, *randomness)
        now = result.restart
        if now is None:
            fresh, stock = supply.take(stock, result.done)
            now = where(result.done, fresh, Start(result.obs, result.state))

        so_far = {
            "episode_return": envs.episode_return + result.reward,
            "episode_length": envs.episode_length + 1,
        }
        going_on = {name: jnp.where(result.done, 0, value) for name, value in so_far.items()}
        carry = envs._replace(now=now, **going_on), stock
        return varying_like(carry), (transition, so_far | entries(result, info_metrics))

    def run(scan: Callable[..., PyTree], supply: Supply) -> tuple[Envs, Rollout, Episodes]:
        first = envs, supply.stock
        (last, _), (rollout, so_far) = scan(functools.partial(advance, supply), first, randomness)
        ended = rollout.done.sum(dtype=jnp.float32)
        return last, rollout, Episodes(ended, totals_at_ends(rollout, so_far))

    if gpu.has_kernels() and length > 1:
        from jaxac.gpu import rollout_kernel

        with contextlib.suppress(rollout_kernel.Unsupported):
            return run(rollout_kernel.scan, starts.at_every_step(reset, reset_keys))
    # Where the state is far larger than the observation, resets are likely to be costly too.
    start_bytes = memory.bytes_of(envs.now) / len(reset_keys)
    if gpu.is_target() and start_bytes <= 8 * env.observations.size + 256:
        scan = functools.partial(packing.scan, num_envs=len(reset_keys))
        return run(
            scan if length > 1 else jax.lax.scan, starts.in_advance(reset, reset_keys, length)
        )
    return run(jax.lax.scan, starts.when_needed(reset, reset_keys, envs.now))


def entries(result: Timestep, names: tuple[str, ...]) -> Metrics:
    return {name: result.info[name].reshape(-1) for name in names}


def totals_at_ends(rollout: Rollout, series: Metrics) -> Metrics:
    return jax.tree.map(lambda x: jnp.where(rollout.done, x, 0).sum(dtype=jnp.float32), series)


def where(mask: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jax.vmap(jax.lax.select)(mask, a, b), if_true, if_false)


def next_values(critic: Callable[[Array], Array], rollout: Rollout, values: Array) -> Array:
    """V(s') for each transition that did not terminate, given `values`, which is V(s).

    It is mostly the next row of `values`. The critic sees only the last step's observations and
    each environment's first truncated one, unless some environment was truncated twice.
    """
    length, num_envs = values.shape
    if length <= 2 or gpu.is_target():
        return critic(rollout.next_obs)
    cut_short = (rollout.truncated & ~rollout.terminated)[:-1]

    def from_two_rows() -> Array:
        first_cut = rollout.next_obs[cut_short.argmax(0), jnp.arange(num_envs)]
        at_cut, at_end = critic(jnp.stack([first_cut, rollout.next_obs[-1]]))
        return jnp.concatenate([jnp.where(cut_short, at_cut, values[1:]), at_end[None]])

    return jax.lax.cond(
        anywhere(cut_short.sum(0) > 1), lambda: critic(rollout.next_obs), from_two_rows
    )
