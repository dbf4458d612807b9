"""Exercise checks that need a real kernel, for its interrupt and its output rate limit."""

import nbformat
from playwright.sync_api import expect

from tests.browser.conftest import KERNEL_METADATA
from tools.browser.jupyterlab import TIMEOUT_MS

INFINITE_LOOP_ANSWER = """\
def row_totals(marks):
    while True:
        try:
            print("x" * 1000)
        except Exception:
            pass

layerbook.exercise("row_totals").check(row_totals)"""


def test_infinite_loop_can_be_interrupted_and_otherwise_gets_a_verdict(lab, open_notebook):
    cells = [nbformat.v4.new_code_cell("import layerbook\n" + INFINITE_LOOP_ANSWER)]
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=KERNEL_METADATA),
        lab.root_directory / "a.ipynb",
    )
    notebook = open_notebook("a.ipynb")
    output = notebook.page.locator(".jp-OutputArea").first
    run_all_script = "() => { jupyterapp.commands.execute('notebook:run-all-cells') }"

    notebook.page.evaluate(run_all_script)
    expect(output).to_contain_text("xxx", timeout=TIMEOUT_MS)
    notebook.run_command("notebook:interrupt-kernel")
    expect(output).to_contain_text("KeyboardInterrupt")
    notebook.wait_until_ready()

    notebook.page.evaluate(run_all_script)
    expect(output.locator(".jp-RenderedHTML")).to_contain_text("while True:", timeout=TIMEOUT_MS)
