import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxac
from jaxac import plots
from jaxac.storage.folder import RunFolder
from jaxac.storage.table import write_table
from tests.host.small import KEY
from tests.probes import PROBE, Probe


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def metrics_of(returns):
    returns = np.array(returns, np.float32)
    update = np.broadcast_to(np.arange(1, returns.shape[-1] + 1), returns.shape)
    return {"update": update, "step": 10.0 * update, "episodes": update, "episode_return": returns}


@pytest.fixture
def swept(tmp_path):
    """2 × 3 settings and two seeds. Run `i` ends at `i`, and the last one diverged."""
    settings = {"name": ["=1+1", r"$\bad$"], "rate": [1, 2, 3]}
    sweep = {"seeds": 2, "axes": list(settings), "settings": settings}
    rest = dict.fromkeys(["algorithm", "env", "settings", "env_params", "key", "layout"])
    (tmp_path / "run.json").write_text(json.dumps({"jaxac_format": 1, "sweep": sweep, **rest}))
    runs = np.arange(12)
    metrics = metrics_of(np.c_[0 * runs, runs])
    metrics["@sum"] = metrics["episode_return"]
    write_table(RunFolder(tmp_path), [(metrics, {"run": runs, "diverged_at": runs // 11})], sweep)
    return tmp_path


def test_a_curve_is_the_interquartile_mean_of_its_seeds_and_bridges_empty_windows():
    seeds = [[1, np.nan, 3], [2, 2, 4], [-50, 0, 5], [90, 90, 90]]
    ax = plots.learning_curves({"stacked": metrics_of(seeds), "listed": [*map(metrics_of, seeds)]})
    for line, band in zip(ax.lines, ax.collections, strict=True):
        assert line.get_xydata().tolist() == [[10, 1.5], [20, 2], [30, 4.5]]
        assert band.get_paths()[0].contains_point((20, 10))
    assert [text.get_text() for text in ax.get_legend().texts] == ["stacked", "listed"]


def test_seeds_whose_steps_differ_keep_the_ends_of_their_curve():
    later = metrics_of([3, 5]) | {"step": np.array([12.0, 18.0])}
    (line,) = plots.learning_curves([metrics_of([0, 10]), later]).lines
    assert line.get_xydata().tolist() == [[12, 2.5], [18, 6.5]]
    (line,) = plots.learning_curves(metrics_of([np.nan, np.nan])).lines
    assert line.get_xydata().size == 0


def test_a_heat_map_puts_each_score_at_its_settings(swept):
    expected = [[0.5, 2.5, 4.5], [6.5, 8.5, np.nan]]
    for axes, scores in [({"x": "rate"}, expected), ({}, np.transpose(expected))]:
        image = plots.heat_map(swept, **axes).images[0]
        np.testing.assert_array_equal(image.get_array().filled(np.nan), scores)
    with pytest.raises(ValueError, match="did you mean 'rate'"):
        plots.heat_map(swept, "rat")


def test_a_users_text_stays_text_in_the_table_and_in_plots(swept):
    table = pd.read_csv(swept / "metrics.csv")
    assert (table["name"][0], "'@sum" in table) == ("'=1+1", True)
    for ax in plots.learning_curves(swept, metric="@sum"), plots.heat_map(swept):
        ax.figure.canvas.draw()  # as a formula, the second name would raise
    assert [label.get_text() for label in ax.get_xticklabels()] == ["=1+1", r"\$\bad\$"]


class Drawn(Probe):
    def render(self, state, params):
        return np.full((4, 6, 3), 10 * state.time, np.uint8)


def test_a_gif_has_each_step_of_an_episode_where_the_environment_renders(tmp_path):
    agent = jaxac.a2c(Drawn(), network="linear")
    state = jaxac.init(agent, KEY)
    plots.episode_gif(agent, state, KEY, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        gif.seek(4)
        assert (gif.n_frames, gif.convert("L").getpixel((0, 0))) == (5, 40)
    with pytest.raises(ValueError, match="Probe has no render method"):
        plots.episode_gif(jaxac.a2c(PROBE, network="linear"), state, KEY, tmp_path / "b.gif")
