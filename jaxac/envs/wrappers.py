"""Changes what lies inside wrappers, in a copy. Each keeps the next in the attribute `inner`."""

from typing import Any


def layers(env: Any, inner: str) -> list[Any]:
    """`env` and all that it wraps, from the outside in."""
    wrapped = getattr(env, "__dict__", {}).get(inner)
    return [env] if wrapped is None else [env, *layers(wrapped, inner)]


def rebuilt(env: Any, inner: str, without: tuple[type, ...] = (), **attributes: Any) -> Any:
    """Without those kinds of wrapper, and with `attributes` on the innermost environment."""
    *wrappers, env = layers(env, inner)
    env = _altered(env, **attributes) if attributes else env
    for wrapper in reversed(wrappers):
        env = env if isinstance(wrapper, without) else _altered(wrapper, **{inner: env})
    return env


def _altered(thing: Any, **attributes: Any) -> Any:
    """`copy.copy` never returns from a wrapper that forwards its attributes."""
    duplicate = object.__new__(type(thing))
    vars(duplicate).update(vars(thing) | attributes)
    return duplicate
