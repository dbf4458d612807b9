// A modal dialog, which also blocks typing into a notebook while it is being rewritten.

const MESSAGES = {
  en: { busy: "One moment…", close: "Close" },
  zh: { busy: "请稍候……", close: "关闭" },
};

export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Shows the lines that `task` resolves to, or its error, and resolves when the dialog is closed.
// With no lines, it closes immediately. If `isUnexpected`, the learner may still be typing, so Enter and
// Space do not close it: the following keys would run notebook commands.
export async function showDialog(title, language, task, { isUnexpected = false } = {}) {
  const text = createElement("div", { textContent: MESSAGES[language].busy, role: "status", tabIndex: -1 });
  const closeButton = createElement("button", { textContent: MESSAGES[language].close, disabled: true });
  const dialog = createElement("dialog", { className: "lb-dialog", ariaLabel: title });
  const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
  closeButton.onclick = () => dialog.close();
  dialog.oncancel = () => !closeButton.disabled;
  dialog.dataset.lmSuppressShortcuts = "true";
  dialog.append(createElement("h2", { textContent: title }), text, closeButton);
  document.body.appendChild(dialog).showModal();
  const lines = await task().catch((error) => [error.message]);
  text.replaceChildren(...lines.map((textContent) => createElement("p", { textContent })));
  closeButton.disabled = false;
  (isUnexpected ? text : closeButton).focus();
  if (!lines.length) dialog.close();
  await closed;
  dialog.remove();
}
