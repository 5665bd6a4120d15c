import nbclient
import nbformat
from conftest import ROOT


def test_the_example_runs_and_its_agent_adapts():
    notebook = nbformat.read(ROOT / "examples/doors.ipynb", as_version=4)
    check = "assert run.verdict['finding'] == 'adapts' and second != first, (run.verdict, second)"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.execute(notebook, cwd=".", timeout=900)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert any(data.get("text/html", "").startswith("<iframe") for data in shown)
