"""An agent as plain data, and back. Nothing that the data names is ever imported."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxac import envs
from jaxac.agents import AGENTS, Agent
from jaxac.agents.settings import AUTO
from jaxac.checks import is_key
from jaxac.storage.arrays import to_arrays
from jaxac.storage.files import RunFolderError
from jaxac.types import Key, PyTree

Description: TypeAlias = dict[str, Any]

# Marks a value that data cannot rebuild, such as a function. It can only be recognised.
_OBJECT = "object"
_LONGEST_ARRAY_SHOWN = 64
_ABSENT = "nothing"


def describe(agent: Agent) -> Description:
    kind, env = type(agent), agent.env
    names = {built_in: name for name, built_in in AGENTS.items()}
    return {
        "algorithm": names.get(kind) or plain(kind),
        "env": env.name if _is_named(env) else {**_object(type(env.source)), "name": env.name},
        "settings": {name: plain(getattr(agent, name)) for name in agent.settings()},
        "env_params": _plain_params(agent.env_params, env.params(None)),
    }


def rebuild(stored: Description, given: Mapping[str, Any]) -> Agent:
    """The agent that `stored` describes. `given` has the parts that are the user's own code."""
    own = {"algorithm": stored["algorithm"], "env": stored["env"], **stored["settings"]}
    require_objects(own, given)
    settings = own | dict(given)
    kind, env = settings.pop("algorithm"), settings.pop("env")
    if isinstance(kind, str):
        if kind not in AGENTS:
            raise RunFolderError(f"this version of jaxac has no algorithm {kind!r}")
        kind = AGENTS[kind]
    if "env_params" not in settings:
        settings["env_params"] = revived(envs.make(env).params(None), stored["env_params"])
    # A setting that has since been fixed for good was stored at that value.
    settings = {name: value for name, value in settings.items() if name not in kind.fixed}
    agent = kind.create(env, **_later_settings(kind) | settings)
    require_same(completed(stored, agent), describe(agent))
    return agent


def require_same(stored: Description, rebuilt: Description) -> None:
    if found := differences(stored, rebuilt):
        raise RunFolderError(f"the arguments do not fit the saved run: {'; '.join(found)}")


def require_objects(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for name, value in stored.items():
        if name not in given and (objects := list(objects_in(value))):
            raise RunFolderError(
                f"this run's {name} is your own code ({', '.join(objects)}), which a run folder "
                f"does not hold; in Python, pass it as {name}=... to jaxac.load"
            )


def objects_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and _OBJECT in value:
        yield str(value[_OBJECT])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects_in(item)


def completed(stored: Description, agent: Agent) -> Description:
    """`stored`, with defaults for the settings that were added after it was written."""
    now = describe(agent)
    settings = now["settings"] | plain(_later_settings(type(agent))) | stored["settings"]
    env_params = stored["env_params"]
    if isinstance(env_params, dict) and isinstance(now["env_params"], dict):
        defaults = agent.env.params(None)
        env_params = _plain_params(defaults, defaults) | env_params
    settings = {name: value for name, value in settings.items() if name not in agent.fixed}
    return stored | {"settings": settings, "env_params": env_params}


def differences(stored: Description, wanted: Description) -> list[str]:
    """One phrase for each entry of `wanted` that is not as `stored`."""

    def compare(name: str, old: Any, new: Any) -> Iterator[str]:
        if isinstance(old, dict) and isinstance(new, dict) and _OBJECT not in old | new:
            for key in old | new:
                inner = key if name == "settings" else f"{name}.{key}"
                yield from compare(inner, old.get(key, _ABSENT), new.get(key, _ABSENT))
        elif old != new and json.dumps(old) != json.dumps(new):  # NaN equals itself as text
            yield f"{name} is {as_text(old):.80} there and {as_text(new):.80} here"

    # All else follows from these, and would only bury them.
    for name in ("algorithm", "env"):
        if found := list(compare(name, stored[name], wanted[name])):
            return found
    return [text for name in wanted for text in compare(name, stored.get(name), wanted[name])]


def plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if is_key(value):
        return {"kind": str(jax.random.key_impl(value)), "bits": plain(jax.random.key_data(value))}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        # By way of text, a float32 gives 0.99 and not 0.9900000095367432.
        return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
    if (entries := _entries(value)) is not None:
        marker = _object(type(value)) if callable(value) else {}
        return marker | {str(name): plain(entry) for name, entry in entries.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, functools.partial):
        return plain(value.func) | {"arguments": plain([value.args, value.keywords])}
    return _object(value if hasattr(value, "__qualname__") else type(value))


def revived(like: PyTree, value: Any) -> PyTree:
    """The inverse of `plain`. `like` gives the types, and whatever `value` leaves out."""
    if isinstance(value, dict) and _OBJECT in value:
        return like
    if isinstance(value, dict) and value.keys() == {"kind", "bits"}:
        return revived_key(value)
    if isinstance(value, dict) and (entries := _entries(like)) is not None:
        changes = {n: revived(old, value[str(n)]) for n, old in entries.items() if str(n) in value}
        if isinstance(like, Mapping):
            return {**like, **changes}
        if dataclasses.is_dataclass(type(like)):
            return dataclasses.replace(like, **changes)
        return like._replace(**changes)
    if isinstance(value, list) and isinstance(like, list | tuple):
        # Items past the end of `like` are taken to be like its first.
        likes = itertools.chain(like, itertools.repeat(like[0] if like else ()))
        return type(like)(map(revived, likes, value))
    return np.asarray(value) if isinstance(value, list) else value


def revived_changes(like: PyTree, value: Any) -> PyTree:
    """As `revived`, but what a dict leaves out stays out."""
    if not isinstance(value, dict) or (entries := _entries(like)) is None:
        return value
    return {name: revived(entries.get(name), entry) for name, entry in value.items()}


def revived_key(value: Description) -> Key:
    return jax.random.wrap_key_data(jax.numpy.array(value["bits"], np.uint32), impl=value["kind"])


def as_text(value: Any) -> str:
    """For a message, a label or a cell."""
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fingerprint(tree: PyTree) -> str:
    digest = hashlib.sha256()
    for array in to_arrays(tree).values():
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]


def _later_settings(kind: type[Agent]) -> dict[str, Any]:
    """The declared defaults. Tuned ones are not what a run from before a setting did."""
    return {name: value for name, value in kind.default_settings().items() if value is not AUTO}


def _plain_params(params: PyTree, defaults: PyTree) -> Any:
    """A long array that is the environment's own default is stored as a fingerprint."""
    entries, default_entries = _entries(params), _entries(defaults) or {}
    if entries is None:
        return plain(params)

    def entry(name: str, value: Any) -> Any:
        is_long = isinstance(value, jax.Array) and value.size > _LONGEST_ARRAY_SHOWN
        if is_long and np.array_equal(value, default_entries.get(name, ())):
            return {_OBJECT: f"default {fingerprint(value)}"}
        return plain(value)

    return {name: entry(name, value) for name, value in entries.items()}


def _entries(value: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(type(value)):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    return value if isinstance(value, Mapping) else None


def _object(value: Any) -> dict[str, str]:
    # Without its module, which is `__main__` in one script and something else in the next.
    return {_OBJECT: value.__qualname__}


def _is_named(env: envs.Env) -> bool:
    """Whether the name alone makes this environment, and not one with other arguments."""
    if not envs.is_name(env.name):
        return False
    ours, theirs = envs.make(env.name).source, env.source
    return ours is theirs or (
        type(ours) is type(theirs) and plain(vars(ours)) == plain(vars(theirs))
    )
