"""Run folders. These tests are in one file because they share compiled programs."""

import gc
import json
import os
import pickle
import random
import resource
import shutil
import signal
import subprocess
import time

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxac
from jaxac import memory
from jaxac.host import chunks
from jaxac.host import sweep as sweep_module
from jaxac.storage.arrays import to_arrays, within
from jaxac.storage.checkpoints import Checkpoints
from tests.fixtures.save_runs import behaviour
from tests.host import small
from tests.host.small import ON_POLICY, REPLAY, contents, fit, python
from tests.probes import FAULTY, PROBE, assert_close, assert_same_bits, pick

CPUS = jax.devices("cpu")
FIXTURES = sorted((small.ROOT / "tests" / "fixtures").glob("format-*"))


class Stop(Exception):
    pass


def stopped(train, run_dir, update=20, **keywords):
    """Leaves a run that was saved part of the way."""

    def stop(record):
        if np.min(record["update"]) >= update:
            raise Stop

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_SECONDS", 0)
        with pytest.raises(Stop):
            train(run_dir, callback=stop, **keywords)


def edit_description(run_dir, change):
    stored = json.loads((run_dir / "run.json").read_text())
    change(stored)
    (run_dir / "run.json").write_text(json.dumps(stored))


@pytest.fixture
def half_done(tmp_path):
    """Has checkpoints at updates 21 and 30."""
    stopped(fit, tmp_path, 20)
    stopped(fit, tmp_path, 30)
    return tmp_path


def assert_refused(run_dir, message, call):
    before = contents(run_dir)
    with pytest.raises(jaxac.RunFolderError, match=message):
        call()
    assert contents(run_dir) == before


# Three calls train side by side, so that each kill meets all three. None ever finishes.
VICTIM = """
import pathlib, sys, threading, jaxac
jaxac.use_cpu_cores(2)
from jaxac import memory
from jaxac.host import chunks
from tests.host import small
chunks._CHUNK_SECONDS = 0
compiled = threading.Barrier(3, lambda: print("training", flush=True))

def train(name):
    records = []
    def callback(record):
        records.append(record)
        if len(records) == 2:
            compiled.wait()
        if record["step"].min() > 1700 if "run" in record else record["step"] > 1700:
            threading.Event().wait()
    getattr(small, name)(pathlib.Path(sys.argv[1], name), checkpoint_seconds=0, callback=callback)

for name in sys.argv[2:]:
    threading.Thread(target=train, args=[name]).start()
threading.Event().wait()
"""


def test_runs_killed_at_random_and_during_a_save_end_as_if_never_stopped(tmp_path):
    names = "fit", "fit_replay", "sweep_results"
    for during_a_save in (False, True):
        options = {"cache": tmp_path / "cache", "stdout": subprocess.PIPE}
        with python(VICTIM, tmp_path, *names, **options) as victim:
            try:
                assert victim.stdout.readline() == b"training\n"
                time.sleep(random.uniform(0, 0.3))
                deadline = time.monotonic() + 60
                while during_a_save:
                    victim.send_signal(signal.SIGSTOP)
                    os.waitpid(victim.pid, os.WUNTRACED)
                    if any(tmp_path.glob("**/.unfinished/arrays*")):
                        break
                    assert time.monotonic() < deadline
                    victim.send_signal(signal.SIGCONT)
                    time.sleep(0.002)
            finally:
                victim.kill()

    for name in names:
        train, resumed = getattr(small, name), []
        found = train(tmp_path / name, callback=resumed.append)
        assert 0 < len(resumed) < 20
        assert_same_bits(found, train(tmp_path / "whole" / name))
        tables = [
            (base / name / "metrics.csv").read_text() for base in (tmp_path, tmp_path / "whole")
        ]
        assert tables[0] == tables[1]
        which = {"best": True, "run": 4 if "sweep" in name else None}
        best = [jaxac.load(base / name, **which)[1] for base in (tmp_path, tmp_path / "whole")]
        assert_same_bits(*best)
        assert not any((tmp_path / name).glob("**/*unfinished*"))


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_then_stops(number, raised, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_SECONDS", 0)
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        small.fit_replay(
            tmp_path, callback=lambda r: r["update"] == 9 and signal.raise_signal(number)
        )
    assert signal.getsignal(number) == handler
    assert jaxac.load(tmp_path)[1].update == 9
    assert_same_bits(small.fit_replay(tmp_path), small.fit_replay())


def test_a_folder_holds_readable_settings_a_table_and_the_states(tmp_path, monkeypatch):
    agent = ON_POLICY.replace(gamma=0.9, env_params={"gravity": 5})
    state, metrics = fit(tmp_path, agent)
    assert_same_bits((state, metrics), fit(agent=agent))

    stored = json.loads((tmp_path / "run.json").read_text())
    assert (stored["settings"]["gamma"], stored["env_params"]["gravity"]) == (0.9, 5)
    assert stored["versions"]["jax"] == jax.__version__
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert_same_bits({name: table[name].to_numpy(metrics[name].dtype) for name in table}, metrics)

    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert_same_bits(jaxac.load(tmp_path), (agent, state))


@pytest.mark.parametrize("name", ["hidden=[64, 64]", "a**b?", "runs\\a"])
def test_a_folder_may_have_any_name(name, tmp_path):
    state, _ = fit(tmp_path / name)
    assert_same_bits(jaxac.load(tmp_path / name)[1], state)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_finished_run_is_returned_and_only_a_lost_table_is_written_again(tmp_path):
    first, before = fit(tmp_path), contents(tmp_path)
    (tmp_path / "metrics.csv").unlink()
    assert_same_bits(fit(tmp_path, callback=pytest.fail), first)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": ON_POLICY.replace(gamma=0.5)}, "gamma is 0.99 there and 0.5 here"),
        ({"agent": ON_POLICY.replace(total_steps=960)}, "total_steps is 1920 there and 960 here"),
        ({"agent": ON_POLICY.replace(env_params={"tau": 1})}, "env_params.tau is 0.02 there"),
        ({"agent": ON_POLICY.replace(optimizer=optax.lion)}, "optimizer is adam there.*lion"),
        ({"agent": REPLAY}, "algorithm is a2c there and dqn here"),
        ({"key": jax.random.key(1)}, r"key.bits is \[0, 0\] there and \[0, 1\] here"),
        ({"eval_every": 500}, "eval_every is null there and 500 here"),
    ],
)
def test_other_settings_are_named_and_change_nothing(changes, message, tmp_path):
    fit(tmp_path)
    assert_refused(tmp_path, message, lambda: fit(tmp_path, **changes))


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    assert_refused(tmp_path, "not a run folder.*metrics.csv", lambda: fit(tmp_path))
    assert_refused(tmp_path, "is a file", lambda: fit(tmp_path / "metrics.csv"))
    (tmp_path / "run.json").write_text("[]")
    assert_refused(tmp_path, "is not jaxac's", lambda: fit(tmp_path))


def test_a_newer_format_is_left_alone(half_done):
    edit_description(half_done, lambda stored: stored.update(jaxac_format=99))
    for call in (fit, jaxac.load):
        assert_refused(half_done, "format version 99.*upgrade", lambda c=call: c(half_done))


def test_a_folder_in_use_is_refused_until_its_process_dies(half_done):
    holder = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    with python(
        holder, half_done / ".lock", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert_refused(half_done, "in use by another process", lambda: fit(half_done))
        other.kill()

    def intrude(record):
        with pytest.raises(jaxac.RunFolderError, match="in use"):
            fit(half_done)

    assert_same_bits(fit(half_done, callback=intrude), fit())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # orbax's threads
def test_a_full_disk_keeps_what_was_saved(half_done):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fit_without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            fit(half_done)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert_refused(half_done, "the disk is full", fit_without_room)
    assert_same_bits(fit(half_done), fit())


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda f: f.write_bytes(b""), lambda f: f.unlink()])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_is_kept(damage, half_done):
    files = contents(half_done / "checkpoints" / "000002" / "arrays")
    damage(max(files, key=lambda file: len(files[file]) * ("ocdbt" in str(file))))
    with pytest.warns(RuntimeWarning, match="000002 is damaged; using the one before.*000001"):
        assert jaxac.load(half_done)[1].update == 21
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert_same_bits(fit(half_done), fit())
    kept = sorted(path.name for path in (half_done / "checkpoints").iterdir())
    assert kept == ["000001", "000002.damaged", "000003"]


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_over(half_done):
    for notes in half_done.glob("checkpoints/*/notes.json"):
        flip_a_bit(notes)
    assert_refused(half_done, "every checkpoint .* is damaged", lambda: fit(half_done))


def test_a_setting_array_or_metric_that_an_old_folder_lacks_takes_its_default(half_done):
    edit_description(half_done, lambda stored: stored["settings"].pop("gae_lambda"))
    checkpoints = Checkpoints(half_done / "checkpoints")
    old = checkpoints.newest()
    del old.arrays["state.envs.episodes.identity"]
    old.columns[old.columns.index("entropy")] = "retired"
    checkpoints.save(old)

    assert_same_bits(jaxac.load(half_done)[0], ON_POLICY)
    other = ON_POLICY.replace(gae_lambda=0.5)
    assert_refused(half_done, "gae_lambda is 0.95 there", lambda: fit(half_done, other))
    (state, metrics), (expected_state, expected) = fit(half_done), fit()
    expected["entropy"] = expected["entropy"].at[:10].set(np.nan)
    assert_same_bits((state, metrics), (expected_state, expected))


def test_more_steps_extend_a_run_and_keep_its_records(tmp_path):
    _, early = fit(tmp_path, ON_POLICY.replace(total_steps=640))
    stopped(fit, tmp_path, 40)
    (state, metrics), (straight_state, straight) = fit(tmp_path), fit()
    assert_same_bits(state, straight_state)
    assert metrics["update"].tolist() == [*range(1, 21), *range(21, 61, 3)]
    assert_same_bits(pick(metrics, slice(20)), early)
    assert_same_bits(pick(metrics, slice(21, None)), pick(straight, slice(7, None)))
    # The first new window holds one update, and its means are over that one.
    entropy = metrics["entropy"][18:21].mean()
    assert float(entropy) == pytest.approx(float(straight["entropy"][6]), rel=1e-5)
    assert jaxac.load(tmp_path)[0].total_steps == 1920


def test_a_new_run_starts_from_saved_networks_and_statistics(tmp_path):
    trained, _ = fit(tmp_path / "a")
    frozen = ON_POLICY.replace(learning_rate=0.0, env_params={"gravity": 20.0})
    stopped(fit, tmp_path / "b", 3, agent=frozen, start_from=tmp_path / "a")
    _, state = jaxac.load(tmp_path / "b")
    assert state.update == 3
    assert_same_bits(state.params, trained.params)
    # Three batches among 63 cannot take away more than their share of the variance.
    old, new = (s.statistics.observations.variance for s in (trained, state))
    assert (new >= old * 60 / 63).all()
    assert (new != old).all()

    assert fit(tmp_path / "b", frozen, start_from=trained)[0].update == 60
    assert_refused(tmp_path, "start_from is weights", lambda: fit(tmp_path / "b", frozen))
    with pytest.raises(ValueError, match="activation='tanh'; use the same"):
        fit(agent=REPLAY, start_from=FIXTURES[0] / "ppo")
    with pytest.raises(ValueError, match="layer_norm=False; use the same"):
        fit(agent=jaxac.ppo(PROBE, layer_norm=True), start_from=FIXTURES[0] / "ppo")
    with pytest.raises(ValueError, match="does not fit this agent"):
        fit(agent=REPLAY, start_from=tmp_path / "a")


def test_the_best_state_of_a_policy_that_collapses_is_kept(tmp_path):
    good, _ = fit(agent=ON_POLICY.replace(learning_rate=0.03))
    # The bonus makes it unlearn all that it knew.
    agent = ON_POLICY.replace(learning_rate=0.03, entropy_coefficient=100.0)
    _, metrics = fit(tmp_path / "a", agent, start_from=good)
    peak = np.nanargmax(metrics["episode_return"])
    assert metrics["episode_return"][-1] < metrics["episode_return"][peak] / 2
    stopped(fit, tmp_path / "b", metrics["update"][peak], agent=agent, start_from=good)
    assert_same_bits(jaxac.load(tmp_path / "a", best=True), jaxac.load(tmp_path / "b"))


def test_evaluation_leaves_training_alone_and_decides_the_best_state_and_the_stop(tmp_path):
    agent, watch = ON_POLICY.replace(learning_rate=0.03), {"eval_episodes": 8, "eval_every": 500}
    state, metrics = fit(tmp_path / "a", agent, target_return=1e9, **watch)
    returns, lengths = metrics.pop("eval_return"), metrics.pop("eval_length")
    assert_same_bits((state, metrics), fit(agent=agent))
    assert metrics["step"][np.isfinite(returns)].tolist() == [576, 1056, 1536, 1920]
    assert_same_bits(returns, lengths)  # CartPole pays 1 for each step
    assert (
        jaxac.load(tmp_path / "a", best=True)[1].update == metrics["update"][np.nanargmax(returns)]
    )

    target = returns[10]
    for _ in range(2):
        early, cut = fit(tmp_path / "b", agent, target_return=target, **watch)
        assert early.update == cut["update"][-1] == metrics["update"][np.argmax(returns >= target)]
    assert_same_bits(fit(tmp_path / "b", agent, target_return=1e9, **watch)[0], state)


def test_loggers_get_each_record_once(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    records = []
    stopped(fit, tmp_path, tensorboard=True)
    _, metrics = fit(tmp_path, callback=records.append, tensorboard=True)
    assert_close(
        pd.DataFrame(records).to_dict("series")["entropy"].to_numpy(), metrics["entropy"][7:]
    )
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("entropy")
    assert [(event.step, event.value) for event in logged] == list(
        zip(metrics["step"].tolist(), metrics["entropy"].tolist(), strict=True)
    )

    records.clear()
    runs = small.sweep(callback=records.append)
    assert [record["run"].tolist() for record in records] == [[0, 1, 2, 3, 4, 5]] * 20
    assert_same_bits(records[4]["entropy"], runs.metrics["entropy"][..., 4].ravel())


def test_a_nan_leaves_a_good_checkpoint_and_own_code_must_be_passed_to_load(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_SECONDS", 0)
    settings = {name: getattr(REPLAY, name) for name in REPLAY.settings()}
    agent = jaxac.dqn(
        FAULTY, env_params={"terminate_at": 50}, **settings | {"optimizer": optax.sgd}
    )
    stopped(fit, tmp_path, 3, agent=agent)
    whole = contents(tmp_path / "checkpoints")
    for _ in range(2):
        with pytest.raises(jaxac.DivergenceError, match="in update 7") as caught:
            fit(tmp_path, agent)
    assert "max_episode_steps" not in str(caught.value)
    assert whole.items() <= contents(tmp_path / "checkpoints").items()

    with pytest.raises(jaxac.RunFolderError, match=r"env is your own code \(Faulty\)"):
        jaxac.load(tmp_path)
    with pytest.raises(jaxac.RunFolderError, match="pass it as optimizer="):
        jaxac.load(tmp_path, FAULTY)
    with pytest.raises(jaxac.RunFolderError, match=r"optimizer is .*sgd.* there and .*lion"):
        jaxac.load(tmp_path, FAULTY, optimizer=optax.lion)
    loaded, state = jaxac.load(tmp_path, FAULTY, optimizer=optax.sgd)
    assert_same_bits((loaded, state), (agent, caught.value.state))
    assert (state.update, state.replay.size) == (6, 0)


def test_a_chunk_updates_the_replay_buffer_in_place(monkeypatch):
    given, chunk = [], chunks.programs.chunk

    def spy(job, run, span):
        given.append(run.state.replay.obs)
        return chunk(job, run, span)

    monkeypatch.setattr(chunks.programs, "chunk", spy)
    state, _ = small.fit_replay()
    assert {buffer.is_deleted() for buffer in given} == {True}
    assert not state.replay.obs.committed


def test_neither_memory_nor_the_folder_grows_as_a_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_SECONDS", 0)
    sizes = []

    def measure(record):
        gc.collect()
        sizes.append(memory.bytes_of(jax.live_arrays()))

    fit(tmp_path, checkpoint_seconds=0, callback=lambda r: r["update"] in (6, 60) and measure(r))
    assert sizes[1] <= sizes[0]
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


@pytest.mark.parametrize(("first", "then"), [(CPUS, CPUS[:1]), (CPUS[:1], CPUS)])
def test_a_sweep_keeps_its_batches_when_it_moves_to_other_devices(
    first, then, tmp_path, monkeypatch
):
    expected = small.sweep()
    stopped(small.sweep, tmp_path, devices=first)
    with pytest.raises(jaxac.RunFolderError, match="has not finished"):
        jaxac.load_sweep(tmp_path)
    assert_refused(tmp_path, "holds a sweep", lambda: fit(tmp_path))
    assert_refused(tmp_path, "sweep.seeds is 3 there", lambda: small.sweep(tmp_path, seeds=4))

    monkeypatch.setattr(sweep_module, "_CPU_BYTES_PER_DEVICE", 1)
    runs = small.sweep(tmp_path, devices=then)
    assert_close((runs.states, runs.metrics), (expected.states, expected.metrics))
    loaded = jaxac.load_sweep(tmp_path)
    assert_same_bits((loaded.states, loaded.metrics), (runs.states, runs.metrics))
    assert_same_bits(jaxac.load(tmp_path, run=4), runs.pick(seed=1, learning_rate=0.03))
    table = pd.read_csv(tmp_path / "metrics.csv")
    pd.testing.assert_frame_equal(table, runs.records(), check_dtype=False, atol=1e-6)


def test_a_sweep_gives_a_table_its_best_setting_and_any_run():
    runs = small.sweep()
    table, last = runs.table(), pick(runs.metrics, ..., slice(-2, None))
    totals = np.nansum(last["episode_return"] * last["episodes"], -1)
    assert_close(table["iqm"].to_numpy(), (totals / last["episodes"].sum(-1)).mean(-1))
    assert runs.best() == {"learning_rate": 0.03}
    agent, state = runs.pick(seed=2, **runs.best())
    assert agent.learning_rate == 0.03
    assert_same_bits(state, pick(runs.states, 1, 2))
    for call, message in [
        (runs.pick, "say which learning_rate"),
        (lambda: runs.pick(learning_rate=0.5), "was not swept"),
        (lambda: runs.pick(3, learning_rate=0.0), "seed must be below 3"),
        (lambda: runs.table("entropi"), "did you mean 'entropy'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_setting_that_changes_shapes_is_swept_one_program_at_a_time(tmp_path):
    stopped(small.sweep, tmp_path, num_envs=[64, 4])  # in the second batch
    runs, alone = small.sweep(tmp_path, num_envs=[64, 4]), small.sweep()
    assert runs.metrics["step"].shape == (2, 2, 3, 20)
    assert_same_bits(pick(runs.metrics, slice(None), 1), alone.metrics)
    assert runs.metrics["update"][1, 0, 2].tolist() == [1, 2, 3] + [0] * 17
    assert np.isnan(runs.metrics["entropy"][:, 0, :, 3:]).all()
    assert_same_bits(jaxac.load(tmp_path, run=10), alone.pick(1, learning_rate=0.03))
    assert runs.pick(learning_rate=0.0, num_envs=64)[1].envs.discounted_reward.shape == (64,)
    with pytest.raises(ValueError, match="differ in shape"):
        _ = runs.states


def test_loading_a_run_that_diverged_in_a_sweep_says_so(tmp_path):
    with pytest.warns(RuntimeWarning, match="3 of 6 runs"):
        small.sweep(tmp_path, learning_rate=[0.03, 3e38])
    with pytest.warns(RuntimeWarning, match="run 3 met a NaN"):
        jaxac.load(tmp_path, run=3)
    assert jaxac.load(tmp_path, run=3, best=True)[1].diverged_at == 0


def test_swept_code_of_ones_own_is_passed_to_load_in_its_order(tmp_path):
    small.sweep(tmp_path)

    def sweep_optimizers(stored):
        stored["settings"]["optimizer"] = {"object": "adam"}
        stored["sweep"]["axes"] = ["optimizer"]
        stored["sweep"]["settings"] = {"optimizer": [{"object": "adam"}, {"object": "adamw"}]}
        stored["layout"]["batch_sizes"] = [3, 3]

    edit_description(tmp_path, sweep_optimizers)
    agent, _ = jaxac.load(tmp_path, run=0, optimizer=[optax.adam, optax.adamw])
    assert agent.optimizer is optax.adam
    with pytest.raises(jaxac.RunFolderError, match=r"sweep\.settings\.optimizer is"):
        jaxac.load(tmp_path, run=0, optimizer=[optax.adamw, optax.adam])


def test_the_table_keeps_every_batch_while_the_first_is_trained_again(tmp_path):
    small.sweep(tmp_path, num_envs=[4, 64])
    before = pd.read_csv(tmp_path / "metrics.csv").query("num_envs == 64")
    shutil.rmtree(tmp_path / "checkpoints" / "batch-0")  # as an extension, without its compiling
    stopped(small.sweep, tmp_path, num_envs=[4, 64])
    after = pd.read_csv(tmp_path / "metrics.csv").query("num_envs == 64")
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"checkpoint_seconds": -1}, "checkpoint_seconds must be"),
        ({"eval_episodes": 3}, "not used without eval_every"),
        ({"tensorboard": True}, "needs run_dir"),
        ({"callback": 3}, "callback must be a function"),
        ({"run_dir": "gs://bucket/a"}, "mounted disk"),
        ({"target_return": "high"}, "target_return must be a number"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(**keywords)


@pytest.mark.parametrize("root", FIXTURES, ids=lambda root: root.name)
def test_the_folders_of_every_release_open_whole(root):
    for case in json.loads((root / "expected.json").read_text()):
        folder, keywords = root / case["folder"], case["keywords"]
        agent, state = jaxac.load(folder, **keywords)
        found = behaviour(agent, state)
        assert found["update"] == case["update"]
        assert found["values"] == pytest.approx(case["values"], rel=1e-4)
        if not keywords:
            stored = within(Checkpoints(folder / "checkpoints").newest().arrays, "state")
            assert_same_bits({name: to_arrays(state)[name] for name in stored}, stored)
    assert jaxac.load_sweep(root / "sweep").table()["gamma"].tolist() == [0.5, 0.9]


def test_a_released_run_is_extended_at_the_rate_of_the_longer_schedule(tmp_path):
    folder = shutil.copytree(FIXTURES[0] / "dqn", tmp_path / "dqn")
    agent, before = jaxac.load(folder)
    longer = agent.replace(total_steps=2 * agent.total_steps)
    assert longer.anneal
    assert longer.share_left(before) == 0.5
    after, metrics = fit(folder, longer, jax.random.key(7))
    assert metrics["update"].tolist() == list(range(1, 17))
    assert not np.allclose(*(behaviour(agent, state)["values"] for state in (before, after)))
