// Records a choice in a question's static preview (.lb-still), which needs no kernel. A live widget records its own.

import { createElement } from "./dialog.js";
import { notifyRecordChange, sendRequest, getLanguage } from "./server.js";

const RETRY_INTERVAL_MS = 3000;
const QUESTION_CALL = /\bquestion\(\s*["'](.*?)["']/g;
const MESSAGES = {
  en: {
    unreachable: "The Jupyter server cannot be reached. Your choice will be recorded when it is back.",
    refused: "Your choice was not recorded. Run this cell, and choose again.",
  },
  zh: {
    unreachable: "连不上 Jupyter 服务器。连上之后会记下你的选择。",
    refused: "你的选择没有记入进度。请运行这个单元格，再选一次。",
  },
};

// A preview from a learner's kernel has the question's name in a class. For a shipped one, parse the cell's source.
function identifyQuestion(preview, cell) {
  const [, kind, hex] = preview.querySelector(".lb-question")?.className.match(/lb-(lesson|review)-(\w+)/) ?? [];
  if (hex) {
    const bytes = Uint8Array.from(hex.match(/../g), (pair) => parseInt(pair, 16));
    return { name: new TextDecoder().decode(bytes), isReview: kind === "review" };
  }
  const names = [...cell.model.sharedModel.getSource().matchAll(QUESTION_CALL)].map((match) => match[1]);
  const previews = [...cell.node.querySelectorAll(".lb-still:has(details)")];
  return { name: names[previews.indexOf(preview)], isReview: false };
}

// Backticks in `lines` mark code. Slides hide the class lb-earlier.
function showNote(preview, lines) {
  preview.querySelector(".lb-choice-note")?.remove();
  const parts = lines.join(" ").split("`");
  const note = createElement("div", { className: "lb-choice-note lb-earlier", role: "status" });
  note.append(...parts.map((textContent, index) => createElement(index % 2 ? "code" : "span", { textContent })));
  if (lines.length) preview.append(note);
}

export function attach(panel, app) {
  const answered = new WeakSet(); // previews; in a review, only the first choice in each counts
  let queue = Promise.resolve(); // serializes the requests, so that the first choice arrives first

  async function sendChoice(preview, choice) {
    const language = getLanguage(panel) === "zh" ? "zh" : "en";
    const request = { language, paths: [panel.context.path], body: JSON.stringify(choice) };
    let response;
    while (!(response = await sendRequest(app, "progress", request).catch(() => null)) || response.status > 501) {
      showNote(preview, [MESSAGES[language].unreachable]);
      await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    }
    const hasLines = response.ok || response.status === 422;
    showNote(preview, hasLines ? (await response.json()).lines : [MESSAGES[language].refused]);
    notifyRecordChange();
  }

  panel.node.addEventListener("toggle", ({ target }) => {
    const preview = target.open && target.closest(".lb-still");
    const cell = preview && panel.content.widgets.find((candidate) => candidate.node.contains(preview));
    if (!cell) return;
    const { name, isReview } = identifyQuestion(preview, cell);
    if (!name) return;
    const reply = target.textContent.slice(target.querySelector("summary").textContent.length);
    const choice = {
      name,
      choice: [...preview.querySelectorAll("details")].indexOf(target),
      isRight: reply.trimStart().startsWith("✓"),
      isReview: isReview && !answered.has(preview),
    };
    answered.add(preview);
    queue = queue.then(() => sendChoice(preview, choice)).catch(console.error);
  }, true);
}
