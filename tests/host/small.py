"""Runs that are quick to compile. Tests share them, so that each compiles once."""

import os
import subprocess
import sys
from pathlib import Path

import jax

import jaxac

ROOT = Path(__file__).parents[2]
KEY = jax.random.key(0)
_SHAPE = {"num_envs": 4, "rollout_length": 8, "network": "linear", "max_records": 20}
# 60 updates, in 20 windows.
ON_POLICY = jaxac.a2c("CartPole-v1", total_steps=1920, anneal=False, **_SHAPE)
REPLAY = jaxac.dqn(
    "CartPole-v1",
    total_steps=1920,
    buffer_size=256,
    warmup_steps=32,
    batch_size=8,
    noise_correlation=0.5,
    **_SHAPE,
)


def fit(run_dir=None, agent=ON_POLICY, key=KEY, **keywords):
    return jaxac.fit(agent, key, run_dir=run_dir, progress=False, **keywords)


def fit_replay(run_dir=None, **keywords):
    return fit(run_dir, REPLAY, **keywords)


def sweep(run_dir=None, **keywords):
    grid = {"seeds": 3, "learning_rate": [0.0, 0.03]} | keywords
    return jaxac.sweep(ON_POLICY, KEY, run_dir=run_dir, progress=False, **grid)


def sweep_results(run_dir=None, **keywords):
    runs = sweep(run_dir, **keywords)
    return runs.states, runs.metrics


def python(program, *arguments, cache=None, **options):
    """A new process. Those with one `cache` compile each program once between them."""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    if cache is not None:
        env["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)], env=env, **options
    )


def contents(folder):
    """Apart from drafts, to which a failed write's threads may still be adding."""
    paths = (path for path in folder.rglob("*") if ".unfinished" not in str(path))
    return {path: path.read_bytes() for path in paths if path.is_file()}
