"""The one place that knows gymnax. It is imported late, since that starts JAX's backend."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.spaces import Box, Discrete, Space, into_bounds
from jaxac.types import Array, Key, PyTree

# These have time in their observation, and report their natural end as a truncation.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}
_REQUIRED = ("reset", "step", "observation_space", "action_space", "default_params")


def make(env: Any, params: PyTree = None) -> Env:
    """Adapts a gymnax name or a gymnax-style object. `params` may decide its spaces."""
    # An agent may be made inside a trace, but nothing that is kept may belong to it.
    with jax.ensure_compile_time_eval():
        source = _by_name(env) if isinstance(env, str) else env
    if isinstance(source, type) or not all(hasattr(source, name) for name in _REQUIRED):
        raise TypeError(
            f"env must be a gymnax name or an object with {', '.join(_REQUIRED)}; not {env!r}"
        )
    return _adapt(source, _complete(source, params))


@functools.cache
def _by_name(name: str) -> Any:
    """Cached because environments compare by identity: a second one would compile anew."""
    import gymnax

    if name not in gymnax.registered_envs:
        raise ValueError(checks.unknown("environment", name, gymnax.registered_envs))
    return gymnax.make(name)[0]


@dataclasses.dataclass(frozen=True)
class GymnaxEnv:
    source: Any
    name: str
    observations: Space
    actions: Space
    finite_horizon: bool
    has_unit_images: bool
    # A wrapper or subclass with its own `step` or `reset` is stepped through them.
    resets_itself: bool

    def __repr__(self) -> str:
        return repr(self.name)

    def params(self, given: PyTree, current: PyTree = None) -> PyTree:
        return jax.tree.map(_strongly_typed, _complete(self.source, given, current))

    def reset(self, key: Key, params: PyTree) -> Start:
        obs, state = self.source.reset(key, self._consistent(params))
        return Start(self._stored(obs), jax.tree.map(_strongly_typed, state))

    def step(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Timestep:
        params = self._consistent(params)

        def like_state(new: PyTree) -> PyTree:
            return jax.tree.map(lambda x, old: self._cast("state", x, old.dtype), new, state)

        restart = None
        if self.resets_itself:
            obs, new, reward, terminated, truncated, info = self._own_step(
                key, state, action, params
            )
            restart = Start(self._stored(obs), like_state(new))
            obs = info["final_observation"]
        else:
            obs, new, reward, terminated, info = self.source.step_env(key, state, action, params)
            truncated = self.source.is_truncated(new, params)
        return Timestep(
            obs=self._stored(obs),
            state=like_state(new),
            reward=self._scalar("reward", reward, jnp.float32),
            terminated=self._scalar("terminated", terminated, bool),
            truncated=self._scalar("truncated", truncated, bool),
            info=info,
            restart=restart,
        )

    def to_action(self, sample: Array, params: PyTree) -> Array:
        if isinstance(self.actions, Box):
            space = self.source.action_space(params)
            low, high = (jnp.asarray(bound, jnp.float32) for bound in (space.low, space.high))
            sample = into_bounds(sample.reshape(self.actions.shape), low, high)
        return sample.astype(self.actions.dtype)

    def _own_step(self, *args: Any) -> tuple[Any, ...]:
        result = self.source.step(*args)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise TypeError(
                f"{self.name}.step must return (obs, state, reward, terminated, truncated, info), "
                'with the observation before any reset in info["final_observation"]'
            )
        return result

    def _stored(self, obs: Array) -> Array:
        if _is_minatar(self.source):
            obs = obs != 0
        return self._cast("observation", obs, self.observations.dtype)

    def _cast(self, name: str, value: Array, dtype: Any) -> Array:
        found = jnp.result_type(value)
        if not np.can_cast(found, dtype, "same_kind"):
            raise TypeError(
                f"{self.name}'s {name} has {np.dtype(dtype)} after a reset but {found} after a "
                "step; write 0.0 and not 0 for a float"
            )
        return jnp.asarray(value, dtype)

    def _scalar(self, name: str, value: Array, dtype: Any) -> Array:
        if jnp.size(value) != 1:
            raise ValueError(f"{self.name}'s {name} must be a scalar, not shape {jnp.shape(value)}")
        return jnp.asarray(value).astype(dtype).reshape(())

    def _consistent(self, params: PyTree) -> PyTree:
        """CartPole's derived masses follow the masses and the length, unless they were set too."""
        from gymnax.environments.classic_control.cartpole import EnvParams

        if not isinstance(params, EnvParams):
            return params
        derived = {
            "total_mass": params.masscart + params.masspole,
            "polemass_length": params.masspole * params.length,
        }
        for name, value in derived.items():
            given = getattr(params, name)
            derived[name] = jnp.where(given == getattr(EnvParams, name), value, given)
        return params.replace(**derived)


def _adapt(source: Any, params: PyTree) -> GymnaxEnv:
    from gymnax.environments.environment import Environment

    name = str(getattr(source, "name", type(source).__name__))
    declared = source.observation_space(params)
    observations = _space(name, "observation", declared)
    # Declared shapes and dtypes are not always the real ones.
    obs, _ = jax.eval_shape(lambda: source.reset(jax.random.key(0), params))
    if not isinstance(obs, jax.ShapeDtypeStruct):
        raise TypeError(f"{name} has an unsupported observation: {obs}, which is not one array")
    if isinstance(observations, Box):
        observations = Box(obs.shape, np.dtype(bool) if _is_minatar(source) else obs.dtype)
    elif obs.shape == ():
        observations = Discrete(observations.size, obs.dtype)
    else:
        raise ValueError(f"{name} declares a Discrete observation but gives shape {obs.shape}")

    actions = _space(name, "action", source.action_space(params))
    if isinstance(actions, Box) and not jnp.issubdtype(actions.dtype, jnp.floating):
        raise TypeError(f"{name} has an unsupported action space: a Box of {actions.dtype}")

    return GymnaxEnv(
        source=source,
        name=name,
        observations=observations,
        actions=actions,
        finite_horizon=name in _FINITE_HORIZON,
        has_unit_images=obs.ndim > 1 and _is_unit_interval(declared),
        resets_itself=any(
            getattr(type(source), method, None) is not getattr(Environment, method)
            or method in vars(source)
            for method in ("step", "reset")
        ),
    )


def _space(env_name: str, role: str, space: Any) -> Space:
    from gymnax.environments import spaces

    if isinstance(space, spaces.Discrete):
        return Discrete(
            checks.count(f"the size of {env_name}'s {role} space", space.n), space.dtype
        )
    if isinstance(space, spaces.Box):
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        return Box(shape, jax.dtypes.canonicalize_dtype(space.dtype))
    raise TypeError(
        f"{env_name} has an unsupported {role} space, {type(space).__name__}; "
        "use gymnax's Discrete or Box"
    )


def _is_minatar(source: Any) -> bool:
    """Its frames are floats that are all 0 or 1, so as bools they lose nothing but bytes."""
    return type(source).__module__.startswith("gymnax.environments.minatar")


def _is_unit_interval(space: Any) -> bool:
    if any(isinstance(bound, jax.core.Tracer) for bound in (space.low, space.high)):
        return False
    return bool(np.all(np.asarray(space.low) == 0) and np.all(np.asarray(space.high) == 1))


def _complete(source: Any, given: PyTree, current: PyTree = None) -> PyTree:
    """Whole parameters, in which `gravity=10` is a float like the default that it replaces."""
    defaults = source.default_params
    if given is None:
        return defaults
    if not dataclasses.is_dataclass(defaults) or isinstance(defaults, type):
        return given
    if isinstance(given, Mapping):
        for name in given.keys() - vars(defaults).keys():
            raise ValueError(checks.unknown("entry of env_params", name, vars(defaults)))
        given = dataclasses.replace(defaults if current is None else current, **given)
    if not isinstance(given, type(defaults)):
        kind = f"{type(defaults).__module__}.{type(defaults).__name__}"
        raise TypeError(f"env_params must be a dict or a {kind}, not {given!r}")
    floats = {
        name: float(getattr(given, name))
        for name, default in vars(defaults).items()
        if type(default) is float and type(getattr(given, name)) is int
    }
    return dataclasses.replace(given, **floats)


def _strongly_typed(leaf: Any) -> Array:
    """Weak and strong types compile separately, and a loop's carry must keep one of them."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array
