// Synchronizes an open lesson with its file, which an update or a restore may rewrite. JupyterLab would only
// offer to overwrite the file or to discard the tab's edits, so workspace/open_document.py merges the two.

import { showDialog } from "./dialog.js";
import { notifyRecordChange, sendRequest } from "./server.js";

const POLL_INTERVAL_MS = 5000;
const TYPING_PAUSE_MS = 3000;
const LESSON_PATH = /(?:^|\/)(en|zh)\/[^/]+\.(?:ipynb|md)$/;
const TITLES = { en: "This lesson has changed on disk", zh: "这一课的文件有了更新" };

const synchronizers = new WeakMap(); // by document context
let lastKeyTime = -Infinity;
addEventListener("keydown", () => { lastKeyTime = performance.now(); }, true);

// Returns a function that reselects the active cell of `context`, since a reload selects the first cell.
function captureActiveCell(app, context) {
  const notebook = [...app.shell.widgets("main")].find((widget) => widget.context === context)?.content;
  const id = notebook?.activeCell?.model.id;
  return () => {
    const index = id ? notebook.widgets.findIndex((cell) => cell.model.id === id) : -1;
    if (index < 0) return;
    notebook.activeCellIndex = index;
    notebook.scrollToItem(index, "center").catch(console.error);
  };
}

// Merges the file's changes into the document `context`. Rejects if the server did not merge them.
export const synchronize = (context) => synchronizers.get(context)?.();

export function attach(context, app) {
  if (synchronizers.has(context)) return; // a second view of one document
  const [save, revert] = [context.save.bind(context), context.revert.bind(context)];
  let loaded; // the document as it was last loaded or saved
  let reloadCount = 0;
  let rejectedVersion; // a version of the file that the server did not merge
  let queue = context.ready.then(() => { loaded = context.model.toString(); });

  // Runs tasks sequentially, since a save in progress would be mistaken for an external change.
  function enqueue(task) {
    const result = queue.then(task);
    queue = result.catch(() => {});
    return result;
  }

  async function reload() {
    await revert();
    reloadCount += 1;
    loaded = context.model.toString();
    notifyRecordChange();
  }

  // Resolves to the lines of the merge report, or to null if the document is not a lesson.
  async function mergeAndReload(language) {
    const body = JSON.stringify({ loaded, current: context.model.toString() });
    const response = await sendRequest(app, "document", { language, paths: [context.path], body });
    if (response.status === 422) throw new Error((await response.json()).lines.join(" "));
    if (!response.ok) return null;
    const { lines } = await response.json();
    const restoreActiveCell = captureActiveCell(app, context);
    await reload();
    restoreActiveCell();
    return lines;
  }

  // Resolves to whether the document now includes all of the file's changes.
  async function pullChanges() {
    const language = context.path.match(LESSON_PATH)?.[1];
    if (!language || context.isDisposed || context.model.collaborative) return true;
    const file = await app.serviceManager.contents.get(context.path, { content: false, hash: true });
    const field = file.hash && context.contentsModel.hash ? "hash" : "last_modified";
    if (file[field] === context.contentsModel[field]) return true;
    if (file[field] === rejectedVersion) return false;
    const { promise, resolve } = Promise.withResolvers();
    async function merge() {
      let lines = null;
      try {
        lines = await mergeAndReload(language);
        return lines ?? [];
      } finally {
        if (!lines) rejectedVersion = file[field];
        resolve(Boolean(lines));
      }
    }
    // The dialog of Restore My Work, if it is open, already blocks typing and reports the result.
    if (document.querySelector(".lb-dialog")) await merge();
    else showDialog(TITLES[language], language, merge, { isUnexpected: true });
    return promise;
  }

  context.revert = reload; // not queued, since JupyterLab's File Changed dialog calls it during a save
  context.save = (...options) => enqueue(async () => {
    await pullChanges().catch(() => {}); // JupyterLab's save reports a missing or unreachable file
    const [savedText, countBefore] = [context.model.toString(), reloadCount];
    await save(...options);
    if (reloadCount === countBefore) loaded = savedText;
  });
  synchronizers.set(context, async () => {
    if (!(await enqueue(pullChanges))) throw new Error(`${context.path} differs from its file`);
  });

  // Reloading would detach a running cell from its output.
  const isRunning = () => context.sessionContext.session?.kernel?.status === "busy";
  let isPolling = false;
  async function poll() {
    const isTyping = performance.now() - lastKeyTime < TYPING_PAUSE_MS;
    if (isPolling || document.hidden || isTyping || isRunning()) return;
    isPolling = true;
    await enqueue(pullChanges).catch(() => {});
    isPolling = false;
  }
  const timer = setInterval(poll, POLL_INTERVAL_MS);
  addEventListener("focus", poll);
  context.disposed.connect(() => {
    clearInterval(timer);
    removeEventListener("focus", poll);
  });
}
