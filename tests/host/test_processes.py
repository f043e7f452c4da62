import json
import socket
import subprocess

import jax
import numpy as np

import jaxac
from jaxac.storage.arrays import to_arrays
from tests.host.small import python
from tests.probes import assert_close, assert_same_bits

# The batch is large enough to divide between two devices.
SETTINGS = {"num_envs": 64, "rollout_length": 64, "total_steps": 6 * 4096, "hidden": [1024]}

WORKER = """
import json, pathlib, signal, sys
import jax, numpy as np
_, address, process, root, settings = sys.argv
root = pathlib.Path(root)
jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
import jaxac
from jaxac.host import chunks
from jaxac.storage.arrays import to_arrays
chunks._CHUNK_SECONDS = 0
key, log = jax.random.key(0), []
agent = jaxac.a2c("CartPole-v1", **json.loads(settings))

def fit(agent=agent, **keywords):
    return jaxac.fit(agent, key, run_dir=root / "fit", progress=False, **keywords)

def interrupt(record):
    log.append(record["update"])
    if record["update"] == 2:
        signal.raise_signal(signal.SIGINT)

try:
    fit(callback=interrupt)
except KeyboardInterrupt:
    log.append("interrupted")
try:
    fit(agent.replace(gamma=0.5))
except OSError as error:
    log.append(type(error).__name__)
state, metrics = fit(callback=interrupt)

small = jaxac.a2c("CartPole-v1", total_steps=256, network="linear")
runs = jaxac.sweep(small, key, run_dir=root / "sweep", learning_rate=[0, 0.1, 0.2], progress=False)
np.savez(root / f"{process}.npz", **to_arrays({"fit": state, "sweep": runs.states}))
print(json.dumps(log))
"""


def test_two_processes_train_one_agent_and_one_sweep_with_one_writer(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    arguments = tmp_path, json.dumps(SETTINGS)
    workers = [python(WORKER, address, n, *arguments, stdout=subprocess.PIPE) for n in range(2)]
    try:
        logs = [json.loads(w.communicate(timeout=600)[0].splitlines()[-1]) for w in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert logs[0] == [1, 2, "interrupted", "RunFolderError", 3, 4, 5, 6]
    assert logs[1] == ["interrupted", "ChildProcessError"]
    assert json.loads((tmp_path / "fit" / "run.json").read_text())["layout"] == {"devices": 2}

    agent, state = jaxac.load(tmp_path / "fit")
    states = jaxac.load_sweep(tmp_path / "sweep").states
    for process in range(2):
        found = dict(np.load(tmp_path / f"{process}.npz"))
        assert_same_bits(found, to_arrays({"fit": state, "sweep": states}))
    moved = np.abs(jax.tree.leaves(states.params["critic"])[0]).max(axis=(1, 2, 3))
    assert moved[0] == 0 < moved[1] < moved[2]

    # Saved with two devices at update 2, it goes on with one to the same end but for rounding.
    newest = tmp_path / "fit" / "checkpoints" / "000002"
    newest.rename(tmp_path / "end")
    alone, _ = jaxac.fit(
        agent,
        jax.random.key(0),
        run_dir=tmp_path / "fit",
        devices=jax.devices()[:1],
        progress=False,
    )
    assert_close(alone, state, 1e-3)
