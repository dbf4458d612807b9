// Updates a lesson's progress box from the progress record, without a kernel. It changes only the DOM.

import { onRecordChange, fetchProgress } from "./server.js";

export function attach(panel, app) {
  async function updateProgressBoxes() {
    const counts = panel.node.querySelectorAll(".lb-count:not(.lb-unsaved)");
    const progress = counts.length && (await fetchProgress(app, panel));
    for (const count of progress ? counts : []) {
      const marks = count.closest(".lb-still, .lb-live").querySelectorAll(".lb-mark");
      let doneCount = 0;
      for (const mark of marks) {
        const item = progress.tried[mark.classList[1].slice("lb-".length)];
        mark.textContent = item?.mark ?? progress.untried;
        doneCount += item?.status === "right";
      }
      count.textContent = progress.count.replace("{done}", doneCount).replace("{all}", marks.length);
    }
  }

  // layerbook.css gives the static preview an empty animation, which starts each time that it is displayed.
  panel.node.addEventListener("animationstart", (event) => event.animationName === "lb-shown" && updateProgressBoxes());
  onRecordChange(panel, updateProgressBoxes);
  // A live box only gets updates from its own kernel, so refresh it when the focus returns from another notebook.
  panel.node.addEventListener("focusin", ({ relatedTarget }) => panel.node.contains(relatedTarget) || updateProgressBoxes());
}
