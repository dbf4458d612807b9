// Hides the cells tagged "answer" until their question is answered or the learner reveals them.
// The notebook is not modified. After reopening, the progress record says which questions are answered.

import { getLanguage, onRecordChange, fetchProgress } from "./server.js";

const MESSAGES = {
  en: "Choose an answer above, and the lesson goes on here. Or click to see it now.",
  zh: "先在上面选一个答案，课文会从这里继续。也可以点这里直接看。",
};

const isQuestion = (cell) => cell.model.sharedModel.getSource().includes("layerbook.question(");
const getQuestionName = (cell) => cell.model.sharedModel.getSource().match(/layerbook\.question\(["'](.*?)["']/)?.[1];

export function attach(panel, app) {
  const notebook = panel.content;
  const revealedIds = new Set(); // of question cells
  const questions = new WeakMap(); // from each hidden cell to its question cell
  let tried = {}; // the attempted items of the progress record
  const isRevealed = (question) => revealedIds.has(question.model.id) || `question-${getQuestionName(question)}` in tried;

  function addRevealButton(cell) {
    const button = Object.assign(document.createElement("button"), {
      className: "lb-unfold",
      textContent: MESSAGES[getLanguage(panel)] ?? MESSAGES.en,
      onclick: () => reveal(questions.get(cell)),
    });
    return cell.node.appendChild(button);
  }

  function updateVisibility() {
    let question, hasButton;
    for (const cell of notebook.widgets) {
      const tags = cell.model.getMetadata("tags") ?? [];
      const isAnswer = tags.includes("answer");
      if (!isAnswer && cell.model.type === "code" && isQuestion(cell)) [question, hasButton] = [cell, false];
      const isFolded = Boolean(isAnswer && question && !isRevealed(question));
      const button = cell.node.querySelector(":scope > .lb-unfold");
      if (isFolded && !hasButton) button ?? addRevealButton(cell);
      else button?.remove();
      hasButton ||= isFolded;
      questions.set(cell, isFolded ? question : null);
      cell.toggleClass("lb-folded", isFolded);
      cell.toggleClass("lb-colab", tags.includes("colab"));
    }
  }

  function reveal(question) {
    if (!question) return;
    revealedIds.add(question.model.id);
    updateVisibility();
  }

  async function loadProgress() {
    updateVisibility();
    if (!notebook.widgets.some((cell) => cell.hasClass("lb-folded"))) return;
    tried = (await fetchProgress(app, panel))?.tried ?? tried;
    if (!panel.isDisposed) updateVisibility();
  }

  notebook.modelContentChanged.connect(updateVisibility);
  panel.context.ready.then(loadProgress);
  onRecordChange(panel, loadProgress);
  panel.node.addEventListener("click", ({ target }) => {
    if (!target.closest(".lb-answer, .lb-still summary")) return;
    reveal(notebook.widgets.find((cell) => cell.node.contains(target)));
  }, true);
  // Shift+Enter on a question only selects the cell with the reveal button. The next Enter reveals it.
  panel.node.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && !target.closest(".jp-OutputArea")) reveal(questions.get(notebook.activeCell));
  }, true);
  notebook.activeCellChanged.connect((_notebook, cell) => {
    const hasButton = cell?.node.querySelector(":scope > .lb-unfold");
    if (cell && (!hasButton || panel.hasClass("jp-Deck"))) reveal(questions.get(cell));
  });
}
