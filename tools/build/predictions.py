"""Tags the cells that reveal a question's answer. They are hidden until the learner answers."""

from nbformat import NotebookNode

ANSWER_TAG = "answer"  # the JupyterLab extension and the web edition both read it


def is_question(cell: NotebookNode) -> bool:
    """Return whether `cell` displays a question."""
    return cell.cell_type == "code" and "layerbook.question(" in cell.source


def tag_answers(cells: list[NotebookNode]) -> None:
    """Add ANSWER_TAG to the `cells` between a question and the next heading or question."""
    follows_question = False
    for cell in cells:
        if is_question(cell) or (cell.cell_type == "markdown" and cell.source.startswith("#")):
            follows_question = is_question(cell)
        elif follows_question:
            cell.metadata["tags"] = [ANSWER_TAG]
