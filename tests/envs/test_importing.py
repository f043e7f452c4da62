import subprocess
import sys

DRAWING_LATER = """
import sys, jax, jaxac
jaxac.ppo("Pong-misc")
assert not {"seaborn", "matplotlib.pyplot"} & sys.modules.keys()

import gymnax
env, params = gymnax.make("Pong-misc")
image = env.render(env.reset(jax.random.key(0), params)[1], params)

import matplotlib.pyplot, seaborn
assert image.figure is matplotlib.pyplot.gcf() and seaborn.__version__
"""


def test_gymnax_imports_what_it_draws_with_only_as_it_draws():
    subprocess.run([sys.executable, "-c", DRAWING_LATER], check=True)
