"""The compiled programs of `fit` and `sweep`, and how their arrays lie on the devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from flax import struct
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxac import loop
from jaxac.agents import Agent, State
from jaxac.host.compiling import options_for
from jaxac.host.devices import placed
from jaxac.host.watching import Run, Watch, run_chunk
from jaxac.parallel import DEVICE_AXIS
from jaxac.types import Array, Key, PyTree


class Job(struct.PyTreeNode):
    """One run whose environments the devices divide, or a batch of runs that they divide."""

    agent: Agent
    watch: Watch
    changes: dict[str, PyTree]  # to the agent, with one row for each run of a batch
    mesh: Mesh | None = struct.field(pytree_node=False)
    is_batch: bool = struct.field(pytree_node=False)

    @property
    def per_run(self) -> P:
        return P(DEVICE_AXIS) if self.is_batch else P()

    def specs(self, tree: PyTree) -> PyTree:
        """How the devices divide a `State`, a `Run`, or anything else that each run has."""

        def spec(node: PyTree) -> PyTree:
            if not isinstance(node, State):
                return self.per_run
            return jax.tree.map(lambda _: self.per_run, node).replace(envs=P(DEVICE_AXIS))

        return jax.tree.map(spec, tree, is_leaf=lambda node: isinstance(node, State))

    def place(self, tree: PyTree) -> PyTree:
        return placed(tree, self.mesh, self.specs(tree))

    def on_devices(self) -> "Job":
        """So that no chunk has to send it again."""
        agent, watch = placed((self.agent, self.watch), self.mesh, P())
        return self.replace(agent=agent, watch=watch, changes=self.place(self.changes))

    def for_each_run(
        self, function: Callable[..., PyTree], shared: PyTree, own: PyTree, outputs: PyTree
    ) -> PyTree:
        """`function(agent, watch, shared, own)`, where `outputs` are the specs of its result."""

        def one(agent: Agent, watch: Watch, shared: PyTree, changes: PyTree, own: PyTree) -> PyTree:
            return function(agent.replace(**changes) if changes else agent, watch, shared, own)

        program: Any = jax.vmap(one, (None, None, None, 0, 0)) if self.is_batch else one
        if self.mesh is not None:
            inputs = P(), P(), P(), self.per_run, self.specs(own)
            # Without the checks, which an environment's own loops may not pass.
            program = jax.shard_map(
                program, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
        return program(self.agent, self.watch, shared, self.changes, own)


def first_state(agent: Agent, key: Key, trained: State | None) -> State:
    state = loop.init(agent, key)
    return state if trained is None else agent.inherit(state, trained)


@jax.jit
def first_states(job: Job, keys: Key, trained: State | None) -> State:
    """Of a batch."""
    return job.for_each_run(
        lambda agent, _, trained, key: first_state(agent, key, trained), trained, keys, job.per_run
    )


def start(job: Job, state: State) -> Run:
    return _start(job, state).with_replay(state.replay)


def chunk(job: Job, run: Run, span: Any) -> tuple[Run, Array]:
    """`run_chunk`. It uses up the replay buffer of `run`, and leaves the rest to fall back on."""
    platform = next(iter(run.state.update.devices())).platform
    program = _compiled_with(**options_for(job.agent, platform, job.mesh, job.is_batch))
    return program(job, run.with_replay(None), span, run.state.replay)


@jax.jit
def metrics(job: Job, run: Run) -> dict[str, Array]:
    return jax.vmap(Run.metrics)(run) if job.is_batch else run.metrics()


def _run_specs(job: Job, state: State) -> Run:
    best = state.replace(replay=None)
    return Run(job.specs(state), job.per_run, job.per_run, job.specs(best), job.per_run)  # type: ignore[arg-type]


@jax.jit
def _start(job: Job, state: State) -> Run:
    return job.for_each_run(
        lambda agent, watch, _, state: Run.starting_at(agent, watch, state),
        None,
        state,
        _run_specs(job, state.replace(replay=None)),
    )


def _chunk(job: Job, run: Run, span: Array, replay: PyTree) -> tuple[Run, Array]:
    """All training by `fit` and `sweep` happens in this one program."""
    run = run.with_replay(replay)
    return job.for_each_run(
        lambda agent, watch, span, run: run_chunk(agent, watch, run, span),
        span,
        run,
        (_run_specs(job, run.state), job.per_run),
    )


@functools.cache
def _compiled_with(**options: Any) -> Callable[..., tuple[Run, Array]]:
    return jax.jit(_chunk, donate_argnames="replay", compiler_options=options)
