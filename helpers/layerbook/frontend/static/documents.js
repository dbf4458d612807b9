// Saves or reloads every open document in all of the server's browser tabs. Notebook 7 has a tab for each notebook.

import { notifyRecordChange } from "./server.js";
import { synchronize } from "./sync.js";

const POLL_INTERVAL_MS = 400;
const MAX_POLL_COUNT = 25;

export const listDocuments = (app) => [...app.shell.widgets("main")].filter((w) => w.context?.isReady);

const ACTIONS = { save: (context) => context.model.dirty && context.save(), reload: synchronize };

// Runs `action` on this tab's documents, and resolves to the paths for which it failed.
async function runInThisTab(app, action) {
  const failedPaths = [];
  for (const context of new Set(listDocuments(app).map((widget) => widget.context))) {
    try {
      await ACTIONS[action](context);
    } catch {
      failedPaths.push(context.path);
    }
  }
  if (action === "reload") notifyRecordChange();
  return failedPaths;
}

// Listens to the other tabs, and returns a function that runs the action "save" or "reload" in all of them.
export function connectTabs(app) {
  const channel = new BroadcastChannel(`layerbook ${app.serviceManager.serverSettings.baseUrl}`);
  const tab = Math.random();
  channel.addEventListener("message", async ({ data: { act: action } }) => {
    if (!action) return;
    channel.postMessage({ tab, paths: listDocuments(app).map((widget) => widget.context.path) });
    channel.postMessage({ tab, paths: await runInThisTab(app, action) });
  });

  const waitForReplies = () => new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  return async (action) => {
    const pendingPaths = new Map(); // by tab, which first sends all its paths, and then those that failed
    const onMessage = ({ data }) => data.tab && pendingPaths.set(data.tab, data.paths);
    channel.addEventListener("message", onMessage);
    channel.postMessage({ act: action });
    const [failedPaths] = await Promise.all([runInThisTab(app, action), waitForReplies()]);
    const listPendingPaths = () => [...pendingPaths.values()].flat();
    for (let pollCount = 0; pollCount < MAX_POLL_COUNT && listPendingPaths().length; pollCount++) await waitForReplies();
    channel.removeEventListener("message", onMessage);
    return [...failedPaths, ...listPendingPaths()];
  };
}
