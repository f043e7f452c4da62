import jax
import numpy as np
import pytest
import scipy.special

import jaxac
from tests.probes import assert_close, next_batch

KEY = jax.random.key(0)


@pytest.mark.parametrize(("num_envs", "trace_decay"), [(1, None), (1, 0.8), (3, 0.8)])
def test_td_actor_critic_follows_a_numpy_loop_step_for_step(num_envs, trace_decay):
    agent = jaxac.td_actor_critic(
        "CartPole-v1",
        env_params={"max_steps_in_episode": 18},
        num_envs=num_envs,
        network="linear",
        optimizer="sgd",
        gamma=0.9,
        learning_rate=0.01,
        critic_learning_rate=0.02,
        trace_decay=trace_decay,
    )
    state, peek, ends = jaxac.init(agent, KEY), jax.jit(next_batch), set()
    theta, phi = np.zeros((4, 2)), np.zeros(4)
    z_theta, z_phi = np.zeros((num_envs, 4, 2)), np.zeros((num_envs, 4))
    for _ in range(200):
        step = jax.tree.map(lambda leaf: np.asarray(leaf)[0], peek(agent, state))
        delta = step.reward + 0.9 * ~step.terminated * (step.next_obs @ phi) - step.obs @ phi
        score = np.eye(2)[step.action] - scipy.special.softmax(step.obs @ theta, axis=1)
        z_theta = 0.9 * (trace_decay or 0) * z_theta + step.obs[:, :, None] * score[:, None]
        z_phi = 0.9 * (trace_decay or 0) * z_phi + step.obs
        theta += 0.01 * (delta[:, None, None] * z_theta).mean(0)
        phi += 0.02 * (delta[:, None] * z_phi).mean(0)
        z_theta[step.done], z_phi[step.done] = 0, 0

        state, _ = jaxac.advance(agent, state, 1)
        assert_close(jax.tree.leaves(state.params), [theta, phi[:, None]], 2e-5)
        ends |= set(zip(step.terminated.tolist(), step.truncated.tolist(), strict=True))
    assert ends >= {(True, False), (False, True)}
