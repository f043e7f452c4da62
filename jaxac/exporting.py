"""The policy alone, with its normalisation: as a plain function, or as a file for `jax.export`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents import Agent, State
from jaxac.storage.files import PathLike, output_file
from jaxac.types import Array, Key

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def policy_function(agent: Agent, state: State, greedy: bool = True) -> Callable[..., Array]:
    """`policy(obs)` for one raw observation, or `policy(obs, key)` if it is not `greedy`.

    Its action is ready for the environment. It keeps none of the rest of the state alive.
    """
    agent.check_state(state, "params", "statistics")
    greedy, state = (
        checks.flag("greedy", greedy),
        state.replace(opt_state=None, envs=None, replay=None),
    )

    def sample(obs: Array, key: Key) -> Array:
        action, carry = agent.act(state, obs, checks.random_key(key), greedy=greedy)
        if carry is not None:
            raise ValueError("a policy with memory needs its carry; use agent.act")
        return action

    return jax.jit((lambda obs: sample(obs, jax.random.key(0))) if greedy else sample)


def export_policy(
    agent: Agent, state: State, path: PathLike, greedy: bool = True, batched: bool = False
) -> None:
    """Writes `policy_function` for `jax.export.deserialize`, which needs JAX but not jaxac.

    If `batched`, its arguments have a leading axis of any length. A key is two uint32, as from
    `jax.random.PRNGKey`.
    """
    policy, space = policy_function(agent, state, greedy), agent.env.observations
    batch = jax.export.symbolic_shape("batch") if checks.flag("batched", batched) else ()
    # Environments give grids as floats, though agents store them as bools.
    dtype = jnp.float32 if space.dtype == bool else space.dtype
    arguments = [jax.ShapeDtypeStruct((*batch, *space.shape), dtype)]
    if not greedy:
        arguments.append(jax.ShapeDtypeStruct((*batch, 2), jnp.uint32))
    program = jax.jit(jax.vmap(policy) if batched else policy)
    exported = jax.export.export(program, platforms=_PLATFORMS)(*arguments)
    with output_file(path) as draft:
        draft.write_bytes(exported.serialize())
