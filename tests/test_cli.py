import re
import subprocess
import sys

import pytest

from jaxac import cli


@pytest.fixture
def main(monkeypatch):
    # The tests' own process has chosen its devices already.
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    return lambda line: cli.main(line.split())


def test_the_headline_command_solves_cartpole():
    command = [sys.executable, "-m", "jaxac", "train", "ppo", "CartPole-v1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "steps/s" in done.stderr
    assert float(re.match(r"mean return (\S+)", done.stdout)[1]) >= 475


def test_flags_are_the_keywords(main, monkeypatch, capsys):
    seen, fit = [], cli.fit
    monkeypatch.setattr(
        cli, "fit", lambda agent, *a, **k: seen.append(agent) or fit(agent, *a, **k)
    )
    flags = "--total-steps 1e3 --hidden 8 4 --no-anneal --gamma .5 --activation relu --episodes 3"
    assert main(f"train a2c Pendulum-v1 {flags} --no-progress") == 0
    (agent,) = seen
    assert (agent.total_steps, agent.hidden, agent.anneal) == (1000, (8, 4), False)
    assert (agent.gamma, agent.activation) == (0.5, "relu")
    out, err = capsys.readouterr()
    assert "mean length 200.0, 3 episodes" in out
    assert not err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ppo CartPole", "did you mean 'CartPole-v1'"),
        ("ppo CartPole-v1 --gamma 2", "gamma must be between 0 and 1"),
        ("ppo CartPole-v1 --learning-rate=-1e-3", "learning_rate must be finite and not negative"),
        ("ppo CartPole-v1 --learning-rate -0.01", "learning_rate must be finite and not negative"),
        ("ppo CartPole-v1 --total_steps=5", "did you mean '--total-steps'"),
        ("a2c CartPole-v1 --epochs 2", "unknown flag '--epochs'"),
        ("ppo CartPole-v1 --episodes 0", "--episodes must be"),
        ("ppo CartPole-v1 --seed -1", "--seed must be"),
    ],
)
def test_bad_input_gives_one_line_and_no_traceback(main, line, message, capsys):
    assert main(f"train {line}") == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_divergence_gives_a_message_and_a_failing_status(main, capsys):
    flags = "--optimizer sgd --critic-learning-rate 1e30 --total-steps 1000 --no-progress"
    assert main(f"train td_actor_critic CartPole-v1 {flags}") == 1
    assert "met a NaN or an infinity in update" in capsys.readouterr().err
