"""What each command does."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxac import checks, envs, loop
from jaxac.agents import AGENTS, Agent, State
from jaxac.evaluation import evaluate
from jaxac.exporting import export_policy
from jaxac.host.devices import use_cpu_cores
from jaxac.host.fit import fit
from jaxac.host.loading import load
from jaxac.host.processes import is_leader
from jaxac.host.sweep import sweep
from jaxac.host.watching import EVALUATION_METRICS
from jaxac.storage.files import output_file
from jaxac.types import Key

_CACHE_BYTES = 2**31


def run(command: str, options: dict[str, Any]) -> None:
    options = dict(options)
    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        use_cpu_cores()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        _keep_compiled_programs()
    if options.pop("distributed", False):
        jax.distributed.initialize()
    actions: dict[str, Any] = {
        "train": _train,
        "sweep": _sweep,
        "eval": _eval,
        "plot": _plot,
        "export": _export,
        "envs": lambda suite: print("\n".join(envs.names(suite))),
    }
    actions[command](**options)


def _keep_compiled_programs() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxac"
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _train(
    algorithm: str,
    env: str,
    settings: dict[str, list[Any]],
    seed: int,
    out: str | None,
    episodes: int,
    greedy: bool,
    **keywords: Any,
) -> None:
    key, episodes = _key(seed), checks.count("--episodes", episodes)
    agent = AGENTS[algorithm].create(env, **{name: value for name, (value,) in settings.items()})
    state, _ = fit(agent, key, run_dir=out, **keywords)
    if is_leader():
        _report(agent, state, key, episodes, greedy)


def _sweep(
    algorithm: str,
    env: str,
    settings: dict[str, list[Any]],
    seed: int,
    out: str | None,
    metric: str,
    **keywords: Any,
) -> None:
    swept: dict[str, Any] = {name: values for name, values in settings.items() if len(values) != 1}
    # The first values, since the defaults of swept settings might clash with the others.
    first = {name: values[0] for name, values in settings.items() if values}
    if "env_params" in swept:
        first.pop("env_params", None)
    agent, key = AGENTS[algorithm].create(env, **first), _key(seed)
    _check_metric(agent, key, metric, keywords["eval_every"] is not None)
    table = sweep(agent, key, run_dir=out, **keywords, **swept).table(metric)
    if is_leader():
        scores = dict.fromkeys(["iqm", "low", "high"], "{:.4g}".format)
        ranked = table.sort_values("iqm", ascending=False, kind="stable")
        print(ranked.to_string(index=False, formatters=scores))


def _check_metric(agent: Agent, key: Key, metric: str, is_evaluated: bool) -> None:
    """Before training, so that a slip of the pen does not cost a sweep's table."""
    if metric != "episode_return":
        records = jax.eval_shape(lambda: loop.empty_records(agent, loop.init(agent, key), None))
        known = [*records.columns, *EVALUATION_METRICS * is_evaluated]
        checks.one_of(known)("metric", metric)


def _eval(
    run_dir: str,
    best: bool,
    run: int | None,
    seed: int,
    episodes: int,
    greedy: bool,
    env_params: list[dict[str, Any]],
    gif: str | None,
) -> None:
    key, episodes = _key(seed), checks.count("--episodes", episodes)
    agent, state = load(run_dir, best=best, run=run)
    agent = agent.replace(env_params=env_params[0])
    _report(agent, state, key, episodes, greedy)
    if gif is not None:
        from jaxac.plots import episode_gif

        # pygame, which draws classic control, would look for a screen and a sound card.
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(driver, "dummy")
        episode_gif(agent, state, key, gif, greedy)
        print(f"wrote {gif}")


def _plot(run_dir: list[str], out: str, metric: str, heat_map: bool) -> None:
    import matplotlib.pyplot as plt

    from jaxac import plots

    if heat_map and len(run_dir) > 1:
        raise ValueError("--heat-map takes the folder of one sweep")
    (plots.heat_map if heat_map else plots.learning_curves)(*run_dir, metric=metric)
    with output_file(out) as draft:
        plt.savefig(draft, format=Path(out).suffix[1:] or "png", dpi=150)
    plt.close()
    print(f"wrote {out}")


def _export(
    run_dir: str, out: str, best: bool, run: int | None, greedy: bool, batched: bool
) -> None:
    export_policy(*load(run_dir, best=best, run=run), out, greedy, batched)
    print(f"wrote {out}")


def _key(seed: int) -> Key:
    if checks.count("--seed", seed, least=0) >= 2**32:
        raise ValueError(f"--seed must be below {2**32}, not {seed}")
    return jax.random.key(int(seed))


def _report(agent: Agent, state: State, key: Key, episodes: int, greedy: bool) -> None:
    unused_key = jax.random.split(key, 3)[-1]  # training takes the first two
    # Waiting raises if the memory ran out, where NumPy's reading would abort the process.
    result = jax.block_until_ready(evaluate(agent, state, unused_key, episodes, greedy))
    returns, lengths = map(np.asarray, result)
    print(
        f"mean return {returns.mean():.2f} (deviation {returns.std():.2f}, "
        f"mean length {lengths.mean():.1f}, {episodes} episodes)"
    )
