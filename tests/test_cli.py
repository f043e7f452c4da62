import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from jaxac import cli
from jaxac.cli import commands
from jaxac.cli.parser import parse
from tests.host.small import ROOT


@pytest.fixture
def main(monkeypatch):
    # The tests' own process has chosen its devices already.
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    return lambda line: cli.main(line.split())


def test_the_headline_command_solves_cartpole_and_keeps_its_compiled_programs(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    command = [sys.executable, "-m", "jaxac", "train", "ppo", "CartPole-v1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "steps/s" in done.stderr
    assert float(re.match(r"mean return (\S+)", done.stdout)[1]) >= 475
    assert any(tmp_path.glob("jaxac/*chunk*"))


def test_help_does_not_wait_for_jax():
    program = """
import sys
from jaxac.cli import main
for command in ("", "train", "sweep", "eval", "plot", "export", "envs"):
    assert main([*command.split(), "--help"]) == 0
assert not {"jax", "numpy"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert b"--checkpoint-seconds" in done.stdout


def test_flags_are_the_keywords(main, monkeypatch, capsys):
    seen, fit = [], commands.fit
    monkeypatch.setattr(
        commands, "fit", lambda agent, *a, **k: seen.append(agent) or fit(agent, *a, **k)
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
        ("ppi CartPole-v1", "unknown algorithm 'ppi'"),
        ("ppo", "give an algorithm and an environment"),
        ("--gamma 0.9 ppo CartPole-v1", "come first"),
        ("ppo CartPole-v1 --gamma high", "--gamma: invalid number value: 'high'"),
        ("ppo CartPole-v1 --gamma 0.9 0.8", "unexpected '0.8'"),
        ("ppo CartPole-v1 --env-params gravty=5", "did you mean 'gravity'"),
        ("ppo CartPole-v1 --env-params gravity", "takes words such as gravity=5"),
        ("ppo CartPole-v1 --env-params gravity=none", "takes words such as gravity=5"),
        ("ppo CartPole-v1 --env-params max_steps_in_episode=1e10", "max_steps_in_episode"),
        ("ppo CartPole-v1 --config nowhere.toml", "cannot read nowhere.toml"),
        ("ppo CartPole-v1 --start-from nowhere", "nowhere is not a run folder"),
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


def test_a_folder_that_cannot_be_used_gives_one_line(main, tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    for line in ("train ppo CartPole-v1 --out", "eval", "plot", "export"):
        assert main(f"{line} {tmp_path}") == 2
        (error,) = capsys.readouterr().err.splitlines()
        assert "not a run folder" in error


@pytest.mark.parametrize("text", ["", "update;step;episode_return\n1;32;9,5\n"])
def test_a_table_that_was_saved_in_another_form_is_named(text, main, tmp_path, capsys):
    shutil.copy(ROOT / "tests" / "fixtures" / "format-1" / "ppo" / "run.json", tmp_path)
    (tmp_path / "metrics.csv").write_text(text)
    assert main(f"plot {tmp_path}") == 2
    assert "metrics.csv is damaged" in capsys.readouterr().err


def test_a_sweep_checks_its_metric_before_it_trains(main, monkeypatch, capsys):
    monkeypatch.setattr(commands, "sweep", pytest.fail)
    assert main("sweep a2c CartPole-v1 --network linear --metric eval_return") == 2
    assert "unknown metric 'eval_return'" in capsys.readouterr().err


@pytest.mark.parametrize(("stop", "status"), [(KeyboardInterrupt(), 130), (SystemExit(143), 143)])
def test_a_stop_says_how_to_go_on(stop, status, main, monkeypatch, capsys):
    monkeypatch.setattr(commands, "fit", Mock(side_effect=stop))
    assert main("train ppo CartPole-v1 --out runs/a") == status
    assert "goes on from the last checkpoint in runs/a" in capsys.readouterr().err


def test_envs_lists_the_names(main, capsys):
    assert main("envs") == 0
    assert {"CartPole-v1", "Gridworld-textbook"} <= set(capsys.readouterr().out.split())


CONFIG = """algorithm = "ppo"
env = "CartPole-v1"
total-steps = 1e5
hidden = [8, 4]
anneal = false
clip = "none"
seed = 3

[env_params]
gravity = 5
"""


def parsed(command, text, tmp_path, flags=""):
    file = tmp_path / "run.toml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse([command, "--config", str(file), *flags.split()])


@pytest.mark.parametrize("text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")])
def test_a_config_file_says_what_flags_do_and_flags_override_it(text, tmp_path):
    flags = "--total-steps 1e5 --hidden 8 4 --no-anneal --clip none --seed 3 --env-params gravity=5"
    assert parsed("train", text, tmp_path) == parse(f"train ppo CartPole-v1 {flags}".split())
    _, options = parsed("train", text, tmp_path, "--anneal --seed 4 --env-params length=1")
    assert (options["seed"], options["settings"]["anneal"]) == (4, [True])
    assert options["settings"]["env_params"] == [{"gravity": 5, "length": 1}]


def test_the_algorithm_and_the_environment_may_follow_the_config_file(tmp_path):
    text = "gamma = 0.5\nenv-params = { force-mag = 2 }"
    flags = "a2c CartPole-v1 --gamma 0.5 --env-params force-mag=2"
    assert parsed("train", text, tmp_path, "a2c CartPole-v1") == parse(f"train {flags}".split())
    for words, message in [("Pendulum-v1", "unknown algorithm"), ("--seed 1 dqn", "come first")]:
        with pytest.raises(ValueError, match=message):
            parsed("train", CONFIG, tmp_path, words)


def test_a_list_with_an_automatic_default_is_a_list_and_none_is_no_memory():
    flags = "--privileged speed mass --memory none gru"
    settings = parse(f"sweep ppo CartPole-v1 {flags}".split())[1]["settings"]
    assert (settings["privileged"], settings["memory"]) == ([["speed", "mass"]], [None, "gru"])


def test_a_sweep_takes_lists_from_flags_or_a_file(tmp_path):
    flags = "--gamma .9 .99 --hidden 8 --hidden 4 4 --anneal --no-anneal"
    flags += " --env-params tau=1 tau=2 length=1"
    text = """algorithm = "ppo"
env = "CartPole-v1"
gamma = [0.9, 0.99]
hidden = [[8], [4, 4]]
anneal = [true, false]
env_params = [{ tau = 1, length = 1 }, { tau = 2, length = 1 }]
"""
    _, options = parse(f"sweep ppo CartPole-v1 {flags}".split())
    assert options == parsed("sweep", text, tmp_path)[1]
    assert options["settings"]["hidden"] == [[8], [4, 4]]
    assert parsed("sweep", CONFIG, tmp_path)[1]["settings"]["hidden"] == [[8, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 0.9\n" + CONFIG, "did you mean 'gamma'"),
        ("gamma = 0,9\n" + CONFIG, "not valid TOML.*line 1"),
        ("total_steps = 5\n" + CONFIG, "sets total-steps twice"),
        ("greedy = 'no'\n" + CONFIG, "greedy must be True or False"),
        ('out = "runs\\new"\n' + CONFIG, "backslash"),
        (CONFIG.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_fault_in_a_config_file_is_named(text, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        parsed("train", text, tmp_path)
