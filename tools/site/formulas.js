// Reads [[tex, isDisplayed], ...] as JSON, and writes each as SVG, with MathML for a screen reader.
const formulas = JSON.parse(require("node:fs").readFileSync(0, "utf8"));

function exitWithError(message) {
  console.error(message);
  process.exit(1);
}

async function renderFormulas() {
  const MathJax = await require(process.argv[2]).init({
    loader: { load: ["input/tex", "output/svg"] },
    tex: {
      packages: { "[-]": ["noundefined"] },
      formatError: (jax, error) => exitWithError(`${error.message}, in the formula ${jax.latex}`),
    },
    // Without inline line breaks, each formula is a single <svg>, which site.css can scale.
    svg: { fontCache: "none", linebreaks: { inline: false } },
  });
  const rendered = [];
  for (const [tex, display] of formulas) {
    const svg = MathJax.startup.adaptor.innerHTML(await MathJax.tex2svgPromise(tex, { display }));
    const mathml = (await MathJax.tex2mmlPromise(tex, { display })).replace(/>\s+</g, "><");
    const markup = `<span aria-hidden="true">${svg}</span><span class="lb-spoken">${mathml}</span>`;
    rendered.push(markup.replace(/ data-latex(-item)?="[^"]*"/g, "")); // a copy of the TeX source
  }
  console.log(JSON.stringify(rendered));
}

renderFormulas().catch((error) => exitWithError(error.message));
