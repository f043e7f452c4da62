import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxac.networks import MEMORIES
from tests.probes import assert_close

SIZE = 4


def gru_step(params, h, x):
    (wz, wr, wn), (uz, ur, un), (bz, br, bn) = by_gate(params, 3)
    flax_params = {
        "iz": {"kernel": wz, "bias": bz},
        "ir": {"kernel": wr, "bias": br},
        "in": {"kernel": wn, "bias": bn},
        "hz": {"kernel": uz},
        "hr": {"kernel": ur},
        "hn": {"kernel": un, "bias": np.zeros(SIZE)},
    }
    return nn.GRUCell(SIZE).apply({"params": flax_params}, h, x)


def lstm_step(params, carry, x):
    flax_params = {}
    for gate, w, u, b in zip("figo", *by_gate(params, 4), strict=True):
        flax_params |= {f"i{gate}": {"kernel": w}, f"h{gate}": {"kernel": u, "bias": b}}
    carry, h = nn.LSTMCell(SIZE).apply({"params": flax_params}, np.split(carry, 2, -1), x)
    return np.hstack(carry), h


def mingru_step(params, h, x):
    keep, new = np.split(x @ params["input_kernel"] + params["bias"], 2, -1)
    h = expit(keep) * h + (1 - expit(keep)) * new
    return h, h


def by_gate(params, gates):
    return (np.split(params[n], gates, -1) for n in ("input_kernel", "recurrent_kernel", "bias"))


@pytest.mark.parametrize(
    ("name", "step"), [("gru", gru_step), ("lstm", lstm_step), ("mingru", mingru_step)]
)
def test_a_sequence_is_its_steps_with_the_carry_cleared_at_each_start(name, step):
    memory, random = MEMORIES[name](SIZE), np.random.default_rng(0)
    carry = random.normal(size=(3, memory.carry_size)).astype(np.float32)
    inputs, starts = random.normal(size=(7, 3, 2)).astype(np.float32), random.random((7, 3)) < 0.3
    shapes = jax.eval_shape(memory.init, jax.random.key(0), carry, inputs, starts)
    variables = jax.tree.map(lambda x: random.normal(size=x.shape).astype(np.float32), shapes)
    last, outputs = jax.jit(memory.apply)(variables, carry, inputs, starts)

    for x, start, output in zip(inputs, starts, outputs, strict=True):
        carry, expected = jax.device_get(step(variables["params"], carry * ~start[:, None], x))
        assert_close(output, expected)
    assert_close(last, carry)


def test_mingru_has_no_loop_over_time():
    memory, args = MEMORIES["mingru"](SIZE), (np.zeros((1, SIZE)), np.ones((64, 1, 2)))
    traced = jax.make_jaxpr(memory.init_with_output)(jax.random.key(0), *args, np.zeros((64, 1)))
    assert "scan[" not in str(traced)
