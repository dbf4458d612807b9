// The HTTP client for cli/server.py. Jupyter's own client is a library, which this extension cannot import.

export const getLanguage = (widget) => widget.context.model.getMetadata?.("layerbook")?.language;

// Sends a GET to `endpoint`, or a POST if there is a `body`. The first of `paths` in a workspace selects it.
export function sendRequest(app, endpoint, { language, paths, body, kind }) {
  const { baseUrl, token, init } = app.serviceManager.serverSettings;
  const query = new URLSearchParams([["language", language], ...paths.map((path) => ["path", path])]);
  if (kind) query.append("kind", kind);
  const headers = { "Content-Type": typeof body === "string" ? "application/json" : "application/zip" };
  if (token) headers.Authorization = `token ${token}`;
  const xsrf = document.cookie.match(/\b_xsrf=([^;]*)/);
  if (xsrf) headers["X-XSRFToken"] = xsrf[1];
  return fetch(`${baseUrl}layerbook/${endpoint}?${query}`, { ...init, method: body ? "POST" : "GET", headers, body });
}

// Resolves to the progress in the workspace of `panel`, or to null if the request fails.
export async function fetchProgress(app, panel) {
  const options = { language: getLanguage(panel) ?? "en", paths: [panel.context.path] };
  const response = await sendRequest(app, "progress", options).catch(() => null);
  return response?.ok ? response.json() : null;
}

export const notifyRecordChange = () => dispatchEvent(new Event("layerbook-record"));

// Calls `callback` each time that the record may have changed, for as long as `panel` is open.
export function onRecordChange(panel, callback) {
  addEventListener("layerbook-record", callback);
  panel.disposed.connect(() => removeEventListener("layerbook-record", callback));
}
