// The commands File → Save All My Work, Hand In My Work and Restore My Work. schemas/ adds them to the menu.

import { createElement, showDialog } from "./dialog.js";
import { listDocuments, connectTabs } from "./documents.js";
import { sendRequest, getLanguage } from "./server.js";

const MAX_ARCHIVE_MB = 200; // MAX_BYTES of workspace/archive/zip_format.py, checked before the upload
const MESSAGES = {
  en: {
    save: "Save All My Work",
    restore: "Restore My Work…",
    handIn: "Hand In My Work",
    downloaded: (name) => `Your browser has downloaded ${name}. Bring it back with File → Restore My Work. It includes your uploads, so for a teacher choose File → Hand In My Work.`,
    handedIn: (name) => `Your browser has downloaded ${name}. Give that file to your teacher. It has no uploads, outputs or pasted images.`,
    restored: "Open notebooks have been reloaded. To go on in one, choose Run → Run All Cells.",
    unsaved: (paths) => `Nothing was done, because these could not be saved first: ${paths}. Save or close them, and try again.`,
    stale: (paths) => `Close these without saving, and open them again: ${paths}`,
    tooLarge: `That file is over ${MAX_ARCHIVE_MB} MB, so it is not saved work.`,
    noWorkspace: "Open one of your lessons first, and try again.",
    noServer: "The Jupyter server cannot be reached. Keep this page open, and copy your answers out of it.",
    failed: (status) => `The Jupyter server could not do that (error ${status}). If layerbook was just updated, start the server again.`,
  },
  zh: {
    save: "保存全部学习成果",
    restore: "恢复学习成果…",
    handIn: "导出要交的作业",
    downloaded: (name) => `浏览器已经下载了 ${name}。下次可以用 File → 恢复学习成果 把它导回来。这份备份含有你上传的文件，交作业请选 File → 导出要交的作业。`,
    handedIn: (name) => `浏览器已经下载了 ${name}，请把它交给老师。里面没有你上传的文件、单元格的输出和粘贴的图片。`,
    restored: "打开着的笔记本已经重新载入。要接着学，请选 Run → Run All Cells。",
    unsaved: (paths) => `这些文件没能先保存好，所以什么也没有做：${paths}。请先保存或关闭它们，再试一次。`,
    stale: (paths) => `请关闭这些文件，不要保存，然后重新打开：${paths}`,
    tooLarge: `这个文件超过了 ${MAX_ARCHIVE_MB} MB，不是保存下来的学习成果。`,
    noWorkspace: "请先打开任意一课，再试一次。",
    noServer: "连不上 Jupyter 服务器。请不要关闭本页，先把你的答案复制出来。",
    failed: (status) => `Jupyter 服务器没能完成这件事（错误 ${status}）。如果刚更新过 layerbook，请重新启动服务器。`,
  },
};

function downloadBlob(name, zip) {
  const href = URL.createObjectURL(zip);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function addCommands(app) {
  const runInAllTabs = connectTabs(app);
  const isCurrent = (widget) => widget === app.shell.currentWidget;
  const listCurrentFirst = () => listDocuments(app).sort((a, b) => isCurrent(b) - isCurrent(a));
  function chooseLanguage() {
    const [lessonLanguage] = listCurrentFirst().map(getLanguage).filter((code) => code in MESSAGES);
    return lessonLanguage ?? (navigator.language.startsWith("zh") ? "zh" : "en");
  }

  async function requestArchive(messages, options) {
    const paths = listCurrentFirst().map((widget) => widget.context.path);
    const response = await sendRequest(app, "work", { language: chooseLanguage(), paths, ...options }).catch(() => {
      throw new Error(messages.noServer);
    });
    if (response.ok) return response;
    if (response.status === 422) throw new Error((await response.json()).lines.join(" "));
    throw new Error(response.status === 409 ? messages.noWorkspace : messages.failed(response.status));
  }

  // Saves every document, and then runs `task` in a dialog, which would otherwise cover JupyterLab's save prompts.
  async function saveAllAndRun(titleKey, task) {
    const messages = MESSAGES[chooseLanguage()];
    const unsaved = await runInAllTabs("save");
    await showDialog(messages[titleKey], chooseLanguage(), async () => (unsaved.length ? [messages.unsaved(unsaved.join(", "))] : task(messages)));
  }

  // The response is a JSON report, and then the zip.
  async function downloadArchive(messages, kind) {
    const response = await requestArchive(messages, { kind });
    const [body, reportLength] = [await response.blob(), Number(response.headers.get("X-Report-Length"))];
    const { name, lines } = JSON.parse(await body.slice(0, reportLength).text());
    downloadBlob(name, body.slice(reportLength, body.size, "application/zip"));
    return [(kind === "hand-in" ? messages.handedIn : messages.downloaded)(name), ...lines];
  }

  async function restoreArchive(file) {
    let lastPath;
    await saveAllAndRun("restore", async (messages) => {
      const result = await uploadArchive(messages, file);
      lastPath = result.stopped;
      return result.lines;
    });
    // Open the notebook after the dialog has closed, or it would not get the focus that Run All depends on.
    const isOtherNotebook = lastPath && lastPath !== app.shell.currentWidget?.context?.path;
    if (isOtherNotebook) await app.commands.execute("docmanager:open", { path: lastPath });
  }

  async function uploadArchive(messages, file) {
    if (file.size > MAX_ARCHIVE_MB * 1e6) throw new Error(messages.tooLarge);
    // Reload after an error too, since a partial restore has changed files.
    const result = await requestArchive(messages, { body: file }).then((response) => response.json()).catch((error) => error);
    const stale = await runInAllTabs("reload");
    if (result instanceof Error) throw result;
    return { ...result, lines: [...result.lines, stale.length ? messages.stale(stale.join(", ")) : messages.restored] };
  }

  app.commands.addCommand("layerbook:save-work", {
    label: () => MESSAGES[chooseLanguage()].save,
    execute: () => saveAllAndRun("save", (messages) => downloadArchive(messages, "backup")),
  });
  app.commands.addCommand("layerbook:hand-in-work", {
    label: () => MESSAGES[chooseLanguage()].handIn,
    execute: () => saveAllAndRun("handIn", (messages) => downloadArchive(messages, "hand-in")),
  });
  app.commands.addCommand("layerbook:restore-work", {
    label: () => MESSAGES[chooseLanguage()].restore,
    execute() {
      const input = createElement("input", { type: "file", accept: ".zip" });
      input.onchange = () => restoreArchive(input.files[0]);
      input.click();
    },
  });
}
