// A JupyterLab and Notebook 7 extension with no build step. They only require `init` and `get` of a
// prebuilt extension, and this one shares no library with them.
(() => {
  const scriptUrl = document.currentScript.src;
  const importModule = (name) => import(new URL(`${name}.js`, scriptUrl));

  async function get() {
    const style = { rel: "stylesheet", href: new URL("layerbook.css", scriptUrl) };
    document.head.append(Object.assign(document.createElement("link"), style));
    const [slides, work, sync, ...notebookModules] = await Promise.all(
      ["slides", "work", "sync", "answers", "progress", "kernel", "figures", "upload", "choices"].map(importModule),
    );
    const activate = (app) => {
      slides.bindNavigationKeys(app);
      slides.restoreScrollOnExit(app);
      slides.trackVotes(app);
      work.addCommands(app);
      for (const factory of ["Notebook", "Editor"]) {
        app.docRegistry.addWidgetExtension(factory, { createNew: (_widget, context) => sync.attach(context, app) });
      }
      app.docRegistry.addWidgetExtension("Notebook", {
        createNew: (panel) => notebookModules.forEach((module) => module.attach(panel, app)),
      });
    };
    return () => ({ id: "layerbook:plugin", autoStart: true, activate });
  }

  (window._JUPYTERLAB ??= {}).layerbook = { init() {}, get };
})();
