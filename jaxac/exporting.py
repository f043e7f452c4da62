"""The policy alone, with its normalisation: as a plain function, or as a file for `jax.export`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents import Agent, State
from jaxac.agents.networked import Networked
from jaxac.envs import varied
from jaxac.envs.gymnax_style import is_minatar
from jaxac.envs.spaces import plain
from jaxac.storage.files import PathLike, output_file
from jaxac.types import Key, PyTree

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def policy_function(agent: Agent, state: State, greedy: bool = True) -> Callable[..., PyTree]:
    """`policy(obs)` for one raw observation, or `policy(obs, key)` if it is not `greedy`.

    Its action is ready for the environment. With memory, it takes a carry last, which is zeros at
    an episode's start, and returns the action and the next carry. It keeps none of the rest of the
    state alive.
    """
    agent.check_state(state, "params", "statistics")
    greedy, has_memory = checks.flag("greedy", greedy), agent.first_carry() is not None
    state = state.replace(opt_state=None, envs=None, replay=None)

    def sample(obs: PyTree, key: Key, carry: PyTree = None) -> PyTree:
        action, carry = agent.act(state, obs, checks.random_key(key), carry, greedy=greedy)
        if carry is not None and not has_memory:
            raise ValueError("an agent whose act returns a carry must define first_carry")
        return (action, carry) if has_memory else action

    def best(obs: PyTree, carry: PyTree = None) -> PyTree:
        return sample(obs, jax.random.key(0), carry)

    return jax.jit(best if greedy else sample)


def export_policy(
    agent: Agent, state: State, path: PathLike, greedy: bool = True, batched: bool = False
) -> None:
    """Writes `policy_function` for `jax.export.deserialize`, which needs JAX but not jaxac.

    If `batched`, its arguments have a leading axis of any length. A key is two uint32, as from
    `jax.random.PRNGKey`. The observation has no privileged entries.
    """
    policy = policy_function(agent, state, greedy)
    batch = jax.export.symbolic_shape("batch") if checks.flag("batched", batched) else ()
    obs = _as_given(agent)
    examples = [agent.observer.visible(obs) if isinstance(agent, Networked) else obs]
    examples += [] if greedy else [jax.random.PRNGKey(0)]
    examples += [] if (carry := agent.first_carry()) is None else [carry]
    arguments = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype), examples)
    program = jax.jit(jax.vmap(policy) if batched else policy)
    exported = jax.export.export(program, platforms=_PLATFORMS)(*arguments)
    with output_file(path) as draft:
        draft.write_bytes(exported.serialize())


def _as_given(agent: Agent) -> PyTree:
    """An observation in the environment's own dtypes. Agents hold masks and MinAtar's as bools."""
    env, params = varied.first(agent.env, agent.env_params)
    obs = jax.eval_shape(lambda: plain(env.dynamics.reset(jax.random.key(0), params)[0]))
    return jax.ShapeDtypeStruct(obs.shape, jnp.float32) if is_minatar(env.source) else obs
