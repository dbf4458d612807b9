// Operates the web edition in Firefox, and prints the observed results as JSON.
const [library, executablePath, site, lesson, error] = process.argv.slice(2);

async function runScenario(page) {
  const results = { errors: [] };
  page.on("pageerror", (pageError) => results.errors.push(pageError.message));
  const getFrameText = () => page.$eval(".lb-view", (view) => view.innerText);
  const isExpanded = () => page.$eval(".lb-answer > :nth-child(2)", (answer) => answer.checkVisibility());

  await page.setViewport({ width: 1280, height: 720 });
  await page.goto(`${site}/en/index.html`);
  results.first = await getFrameText();
  await page.focus(".lb-explorer [type=range]");
  await page.keyboard.press("End");
  await page.waitForFunction((first) => document.querySelector(".lb-view").innerText !== first, {}, results.first);
  results.moved = await getFrameText();

  await page.type(".sidebar-search", `${error}\n`);
  await (await page.waitForSelector("#lb-results a")).click();
  results.row = await (await page.waitForSelector("tr:target")).evaluate((row) => row.cells[0].innerText);

  await page.setViewport({ width: 390, height: 800 });
  await page.goto(`${site}/${lesson}`);
  results.unfolded = [await isExpanded()];
  await page.focus(".cell:has(+ .lb-answer) .lb-question summary");
  await page.keyboard.press("Enter");
  results.unfolded.push(await isExpanded());
  results.width = await page.evaluate(() => document.documentElement.scrollWidth);
  results.cutOff = await page.$$eval(".lb-picture, .lb-formula, .table-wrapper", (boxes) =>
    boxes.filter((box) => box.clientWidth && box.scrollWidth > box.clientWidth + 2).length);
  return results;
}

require(library).launch({ browser: "firefox", executablePath }).then(async (browser) => {
  try {
    console.log(JSON.stringify(await runScenario(await browser.newPage())));
  } finally {
    await browser.close();
  }
});
