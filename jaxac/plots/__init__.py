"""Learning curves, heat maps of sweeps, and episodes as GIFs."""

from jaxac.plots.charts import heat_map, learning_curves
from jaxac.plots.episode import episode_gif

__all__ = ["episode_gif", "heat_map", "learning_curves"]
