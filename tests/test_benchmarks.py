import functools
import math
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

import jaxac
from benchmarks import racers, scores, stages, tasks, time_to_score
from tests.probes import tiny


def table(command):
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("|")][2:]


def test_the_speed_benchmark_runs_every_side():
    rows = table("benchmarks.speed --workloads one-pass --repeats 1 --scale 0.01")
    assert [row[1] for row in rows] == ["rejax", "jaxac", "jaxac train"]


@pytest.mark.slow
def test_the_gpu_benchmark_writes_its_tables(tmp_path):
    table(f"benchmarks.gpu {tmp_path} --parts speed --workloads gpu-cnn --repeats 1 --scale 0.01")
    assert "| gpu-cnn | rejax |" in (tmp_path / "speed.md").read_text("utf-8")
    assert "| gpu-cnn | jaxac |" in (tmp_path / "profile.md").read_text("utf-8")


@pytest.mark.slow
def test_a_memory_is_timed_beside_its_baseline():
    rows = table("benchmarks.speed --workloads gru --sides jaxac --repeats 1 --scale 0.01")
    assert [row[1] for row in rows] == ["Flax's cell", "jaxac"]


@pytest.mark.slow
def test_the_survey_puts_rejax_and_the_limit_beside_a_row():
    (row,) = table("benchmarks.survey --matching Acrobot --repeats 1 --scale 0.1")
    assert all(float(cell.strip(" |").replace(",", "")) > 0 for cell in row[1:])


@pytest.mark.slow
def test_ten_times_the_seeds_are_timed_on_every_side():
    (row,) = table("benchmarks.scaling --matching 26 --repeats 1 --scale 0.2")
    assert len([float(cell.strip(" |")) for cell in row[1:]]) == 3


@pytest.mark.slow
def test_every_operation_is_timed():
    assert len(table("benchmarks.operations --repeats 1")) == 11


def test_every_stage_of_an_update_can_be_traced():
    agent, key = tiny(), jax.random.key(0)

    def run(stage):
        state = jaxac.init(agent, key)
        return stage(state, agent.collect(state, key)[1], key)

    for stage in stages.stages_of(agent).values():
        assert jax.tree.leaves(jax.eval_shape(functools.partial(run, stage)))


def test_a_task_is_timed_and_scored():
    task = tasks.Task(
        "Catch-bsuite", {"total_steps": 100_000, "hidden": (32,), "learning_rate": 0.01}
    )
    *_, returns = tasks.measure(task, repeats=1)
    assert float(returns) > 0.8


def test_the_scores_benchmark_reports_a_return_beside_its_target():
    (row,) = table("benchmarks.scores --envs Catch-bsuite --seeds 2")
    assert row[-2:] == ["0.99", "reached |"]


@pytest.mark.parametrize(("sampled", "greedy"), [(0.9, 1), (1, 0.9), (math.nan, 1)])
def test_a_score_under_the_target_is_a_miss(sampled, greedy):
    runs = [scores.Run(sampled, greedy, steps=1, cpu_seconds=1)]
    assert scores.verdict(scores.TASKS["Catch-bsuite"], runs)[-1] == "**miss**"


def test_the_random_policy_drops_most_balls():
    assert scores.random_return("Catch-bsuite") == pytest.approx(-0.6, abs=0.1)


@pytest.mark.parametrize(("goal", "steps", "reached"), [(3, 30, True), (6, 50, False)])
def test_a_race_ends_at_the_goal_and_leaves_out_evaluation(goal, steps, reached):
    def slow_evaluation(state, key):
        time.sleep(0.1)
        return state

    racer = racers.Racer(lambda key: 0, lambda n: n + 1, slow_evaluation, steps_in_leg=10, legs=5)
    finish = time_to_score.run_to(goal, racer, jax.random.key(0))
    assert (finish.steps, finish.reached) == (steps, reached)
    assert finish.seconds < 0.1


@pytest.mark.parametrize("side", racers.RACERS)
def test_each_side_of_a_race_can_be_traced(side):
    racer = racers.RACERS[side]("CartPole-v1", racers.RACES["CartPole-v1"])
    run = jax.jit(lambda key: racer.mean_return(racer.leg(racer.start(key)), key))
    assert run.eval_shape(jax.random.key(0)).shape == ()
