import subprocess
import sys
from pathlib import Path


def test_the_speed_benchmark_runs_every_side():
    arguments = ["--workloads", "one-pass", "--repeats", "1", "--scale", "0.01"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.speed", *arguments],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| one-pass")]
    assert [row[1] for row in rows] == ["rejax", "jaxac", "jaxac train"]
    assert "in the geometric mean" in done.stdout
