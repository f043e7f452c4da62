import json
import subprocess

import jax
import numpy as np

import jaxac
from jaxac.normalize import Moments
from tests.host.small import KEY, python
from tests.probes import AIM, assert_close

READER = """
import json, pathlib, sys
import jax, numpy as np
greedy, sampling = (
    jax.export.deserialize(bytearray(pathlib.Path(file).read_bytes())) for file in sys.argv[1:3]
)
obs = np.array(json.loads(sys.argv[3]), np.float32)
keys = jax.random.split(jax.random.PRNGKey(0), len(obs))
actions = [np.stack([greedy.call(x) for x in obs]), sampling.call(obs, keys)]
assert not {"jaxac", "flax", "gymnax"} & sys.modules.keys()
print(json.dumps([x.tolist() for x in actions]))
"""


def test_an_exported_policy_acts_like_the_agent_in_a_process_without_jaxac(tmp_path):
    agent = jaxac.a2c(AIM, network="linear", total_steps=128)
    state, random = jaxac.init(agent, KEY), np.random.default_rng(0)
    state = state.replace(
        params=jax.tree.map(lambda x: random.normal(0, 0.2, x.shape).astype(x.dtype), state.params),
        statistics=state.statistics._replace(observations=Moments(*np.float32([[1, 5], [4, 9]]))),
    )
    obs, keys = random.normal(3, 2, (5, 2)).astype(np.float32), jax.random.split(KEY, 5)
    expected = [
        jax.vmap(lambda x, key, g=greedy: agent.act(state, x, key, greedy=g)[0])(obs, keys)
        for greedy in (True, False)
    ]
    assert len(np.unique(expected[0])) == 10
    assert_close(jaxac.policy_function(agent, state)(obs[0]), expected[0][0])

    files = tmp_path / "greedy", tmp_path / "sampling"
    jaxac.export_policy(agent, state, files[0])
    jaxac.export_policy(agent, state, files[1], greedy=False, batched=True)
    with python(READER, *files, obs.tolist(), stdout=subprocess.PIPE) as reader:
        assert_close(np.array(json.load(reader.stdout)), np.stack(expected), 1e-5)


def test_an_exported_policy_takes_a_mask_in_the_environments_own_dtype(tmp_path):
    obs = {"x": np.float32(1), "action_mask": np.float32([0, 0, 1])}
    env = jaxac.envs.from_functions(lambda key: (obs, 0), lambda *_: (obs, 0, 1, True), 3)
    agent = jaxac.a2c(env, network="linear")
    jaxac.export_policy(agent, jaxac.init(agent, KEY), tmp_path / "policy")
    assert jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes())).call(obs) == 2
