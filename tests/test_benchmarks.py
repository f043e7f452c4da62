import subprocess
import sys
from pathlib import Path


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


def test_the_scores_benchmark_reports_a_return():
    (row,) = table("benchmarks.scores --agents a2c --envs Catch-bsuite --seeds 1")
    assert row[2] == "1"
