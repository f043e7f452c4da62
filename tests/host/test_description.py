import json

import jax
import numpy as np

from jaxac.storage.description import plain, revived
from jaxac.storage.table import labels
from tests.host.small import ON_POLICY


def test_env_params_come_back_from_text_in_their_own_types():
    defaults = {"walls": ((0, 0),), "doors": (), "maze": jax.random.key(0), "prizes": {1: 1.0}}
    params = {
        "walls": ((1, 2), (3, 4)),
        "doors": ((5, 6),),
        "maze": jax.random.key(7),
        "prizes": {1: np.inf},
    }
    assert revived(defaults, json.loads(json.dumps(plain(params)))) == params


def test_whole_env_params_are_labelled_by_what_tells_them_apart():
    worlds = [ON_POLICY.env_params.replace(gravity=gravity) for gravity in (5.0, 20.0)]
    assert labels(worlds) == ['{"gravity": 5.0}', '{"gravity": 20.0}']
    assert labels([{"length": 1}]) == ['{"length": 1}']
