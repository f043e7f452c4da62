"""Steps a batch of environments under a policy, and starts new episodes as old ones end."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxac import faults, gpu, memory, starts
from jaxac.distributions import Categorical, Distribution, Gaussian
from jaxac.envs import Env, Start, Timestep, varied
from jaxac.envs.spaces import Box
from jaxac.gpu import packing, point_updates
from jaxac.parallel import anywhere, varying_like, where
from jaxac.starts import Supply
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# From a batch of raw observations and its carries, to actions and the next carries.
Policy: TypeAlias = Callable[[PyTree, PyTree], tuple[Distribution, PyTree]]


class Envs(NamedTuple):
    """A batch of running episodes. Every leaf has one row for each environment."""

    now: Start
    identity: Array  # decides an environment's random numbers, whichever device it is on
    episode_return: Array
    episode_length: Array
    carry: PyTree = None  # the policy's memory, which is zero at an episode's start
    noise: Array | None = None  # the last step's, if the next may repeat it


class Rollout(NamedTuple):
    """Transitions, with the leading axes time and environment."""

    obs: PyTree
    policy: Distribution
    action: Array  # as sampled, before it is brought into the environment's bounds
    reward: Array
    next_obs: PyTree  # before any reset
    terminated: Array
    truncated: Array
    live: Array | None = None  # in a batch of whole episodes, the rows up to each one's end
    carry: PyTree = None  # what the policy remembered as it saw `obs`
    next_carry: PyTree = None  # and afterwards, before any reset

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Episodes(NamedTuple):
    """How many episodes ended, and sums over them."""

    number: Array
    totals: Metrics
    faults: Array | None = None  # from `faults.in_rollout`


def start(env: Env, params: PyTree, key: Key, num_envs: int, carry: PyTree = None) -> Envs:
    reset = jax.vmap(lambda key, number: varied.reset(env, key, params, number))
    return Envs(
        now=reset(jax.random.split(key, num_envs), varied.numbers(env, key, num_envs)),
        identity=jnp.arange(num_envs, dtype=jnp.int32),
        episode_return=jnp.zeros(num_envs, jnp.float32),
        episode_length=jnp.zeros(num_envs, jnp.int32),
        carry=carry,
    )


def action_noise(env: Env, key: Key, batch_shape: tuple[int, ...] = ()) -> Array:
    family = Gaussian if isinstance(env.actions, Box) else Categorical
    return family.noise(key, (*batch_shape, env.actions.size))


def draw(env: Env, key: Key, identities: Array, length: int) -> tuple[Key, tuple[Array, Key]]:
    """Each environment's key for resets, and its action noise and keys for `length` steps."""

    def one(identity: Array) -> tuple[Key, tuple[Array, Key]]:
        reset_key, noise_key, step_key = jax.random.split(jax.random.fold_in(key, identity), 3)
        noise = action_noise(env, noise_key, (length,))
        return reset_key, (noise, jax.random.split(step_key, length))

    return jax.vmap(one, out_axes=(0, 1))(identities)


def repeated(noise: Array, envs: Envs, key: Key, chance: Scalar) -> Array:
    """Each step keeps the noise of the one before with that chance, or else takes its own.

    So every step's noise has the usual distribution, and steps k apart correlate as chance^k.
    """

    def coins(identity: Array) -> Array:
        # The first three keys of the environment are those of `draw`.
        coin_key = jax.random.split(jax.random.fold_in(key, identity), 4)[3]
        return jax.random.uniform(coin_key, (len(noise), 1)) < chance

    def keep_or_take(last: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        keeps, own = inputs
        return (jnp.where(keeps, last, own),) * 2

    assert envs.noise is not None
    keeps = jax.vmap(coins, out_axes=1)(envs.identity)
    return jax.lax.scan(keep_or_take, varying_like(envs.noise, keeps), (keeps, noise))[1]


def step(
    env: Env, params: PyTree, policy: Policy, now: Start, carry: PyTree, noise: Array, keys: Key
) -> tuple[Rollout, Timestep]:
    """One step of every environment."""
    distribution, next_carry = policy(now.obs, carry)
    sample = distribution.sample(noise)
    action = jax.vmap(env.to_action, (0, None))(sample, params)
    env_step = point_updates.as_selects(env.step) if gpu.is_target() else env.step
    result = jax.vmap(env_step, (0, 0, 0, None))(keys, now.state, action, params)
    ends = result.terminated, result.truncated
    transition = Rollout(now.obs, distribution, sample, result.reward, result.obs, *ends)
    return transition._replace(carry=carry, next_carry=next_carry), result


def collect(
    env: Env,
    params: PyTree,
    policy: Policy,
    envs: Envs,
    key: Key,
    length: int,
    info_metrics: tuple[str, ...] = (),
    repeat: Scalar | None = None,
) -> tuple[Envs, Rollout, Episodes]:
    """`length` steps of every environment. `repeat` is the chance that one keeps its noise."""
    reset_keys, (noise, step_keys) = draw(env, key, envs.identity, length)
    if repeat is not None:
        noise = repeated(noise, envs, key, repeat)
        envs = envs._replace(noise=noise[-1])
    tickets = starts.Tickets.first(reset_keys, envs.identity)

    def advance(supply: Supply, before: tuple[Envs, PyTree], randomness: PyTree) -> PyTree:
        envs, stock = before
        transition, result = step(env, params, policy, envs.now, envs.carry, *randomness)
        now = result.restart
        if now is None:
            now, stock = supply.restart(stock, result.done, Start(result.obs, result.state))

        so_far = {
            "episode_return": envs.episode_return + result.reward,
            "episode_length": envs.episode_length + 1,
        }
        going_on = so_far | {"carry": transition.next_carry}
        going_on = where(result.done, jax.tree.map(jnp.zeros_like, going_on), going_on)
        after = envs._replace(now=now, **going_on), stock
        return varying_like(after), (transition, so_far | entries(result, info_metrics))

    def run(scan: Callable[..., PyTree], supply: Supply) -> tuple[Envs, Rollout, Episodes]:
        first, randomness = (envs, supply.stock), (noise, step_keys)
        (last, _), (rollout, so_far) = scan(functools.partial(advance, supply), first, randomness)
        ended = rollout.done.sum(dtype=jnp.float32)
        totals = totals_at_ends(rollout, so_far)
        return last, rollout, Episodes(ended, totals, faults.in_rollout(rollout))

    if starts.is_costly(env, params):
        return run(jax.lax.scan, starts.only_for_ended(env, params, tickets))
    if gpu.has_kernels() and length > 1:
        from jaxac.gpu import rollout_kernel

        with contextlib.suppress(rollout_kernel.Unsupported):
            return run(rollout_kernel.scan, starts.at_every_step(env, params, tickets))
    # A table of starts should be little larger than the rollout's observations.
    start_bytes = memory.bytes_of(envs.now) / len(reset_keys)
    if gpu.is_target() and start_bytes <= 8 * env.observations.size + 256:
        scan = functools.partial(packing.scan, num_envs=len(reset_keys))
        supply = starts.in_advance(env, params, tickets, length)
        return run(scan if length > 1 else jax.lax.scan, supply)
    return run(jax.lax.scan, starts.from_spares(env, params, tickets, envs.now))


def entries(result: Timestep, names: tuple[str, ...]) -> Metrics:
    return {name: result.info[name].reshape(-1) for name in names}


def totals_at_ends(rollout: Rollout, series: Metrics) -> Metrics:
    return jax.tree.map(lambda x: jnp.where(rollout.done, x, 0).sum(dtype=jnp.float32), series)


def as_rows(tree: PyTree) -> PyTree:
    """Merges the axes of time and environment."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def swap_time_and_batch(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


def next_values(
    critic: Callable[[PyTree, PyTree], Array], rollout: Rollout, values: Array
) -> Array:
    """V(s') for each transition that did not terminate, given `values`, which is V(s).

    It is mostly the next row of `values`. The critic sees only the last step's observations and
    each environment's first truncated one, unless some environment was truncated twice.
    """
    length, num_envs = values.shape
    nexts = rollout.next_obs, rollout.next_carry
    if length <= 2 or gpu.is_target():
        return critic(*nexts)
    cut_short = (rollout.truncated & ~rollout.terminated)[:-1]

    def two_rows(series: Array) -> Array:
        return jnp.stack([series[cut_short.argmax(0), jnp.arange(num_envs)], series[-1]])

    def from_two_rows() -> Array:
        at_cut, at_end = critic(*jax.tree.map(two_rows, nexts))
        return jnp.concatenate([jnp.where(cut_short, at_cut, values[1:]), at_end[None]])

    return jax.lax.cond(anywhere(cut_short.sum(0) > 1), lambda: critic(*nexts), from_two_rows)
