// Sets a matplotlib figure's alt text to the italic caption that begins the next cell.

export function attach(panel) {
  panel.context.ready.then(() => panel.toggleClass("lb-lesson", "layerbook" in panel.model.metadata));
  panel.node.addEventListener("load", ({ target }) => {
    if (!target.matches?.(".jp-RenderedImage img")) return;
    const cells = panel.content.widgets;
    const next = cells[cells.findIndex((cell) => cell.node.contains(target)) + 1];
    const caption = next?.model.sharedModel.getSource().match(/^\*((?:Figure: |图：).+)\*/);
    if (caption) target.alt = caption[1];
  }, true);
}
