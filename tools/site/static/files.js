// Under file://, fetch() is blocked, so each file is loaded as a script that adds an entry here.
window.layerbookFiles = {};

async function loadFile(name) {
  await new Promise((onload, onerror) => {
    const script = document.createElement("script");
    document.head.append(Object.assign(script, { src: `files/${name}.js`, onload, onerror }));
  });
  return layerbookFiles[name];
}

addEventListener("click", async (event) => {
  const link = event.target.closest("a[download]");
  if (link?.protocol !== "file:") return;
  event.preventDefault();
  const download = link.getAttribute("href");
  const file = new Blob([await loadFile(download)], { type: "application/x-ipynb+json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download }).click();
});
