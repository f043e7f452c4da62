import subprocess
import sys
from pathlib import Path

from benchmarks import tasks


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


def test_the_gpu_benchmark_writes_its_tables(tmp_path):
    table(f"benchmarks.gpu {tmp_path} --parts speed --workloads gpu-cnn --repeats 1 --scale 0.01")
    assert "| gpu-cnn | rejax |" in (tmp_path / "speed.md").read_text("utf-8")
    assert "| gpu-cnn | jaxac |" in (tmp_path / "profile.md").read_text("utf-8")


def test_a_task_is_timed_and_scored():
    task = tasks.Task(
        "Catch-bsuite", {"total_steps": 100_000, "hidden": (32,), "learning_rate": 0.01}
    )
    *_, returns = tasks.measure(task, repeats=1)
    assert float(returns) > 0.8


def test_the_scores_benchmark_reports_a_return():
    (row,) = table("benchmarks.scores --agents a2c --envs Catch-bsuite --seeds 1")
    assert row[2] == "1"
