from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def count_plots(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_at_reduced_size_and_has_its_plots_saved(path, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_SIZE", "0.02")
    notebook = nbformat.read(path, as_version=4)
    saved = count_plots(notebook)
    assert count_plots(NotebookClient(notebook).execute()) == saved > 0
