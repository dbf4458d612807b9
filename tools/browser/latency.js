// Measures inside the page, so that times exclude the round trip between the browser and Python.
window.latencyProbe = {
  delayMs: 0,

  // Returns the timestamp just after the next paint of `container`, once its images are decoded.
  async waitForPaint(container) {
    const images = [...container.querySelectorAll("img")].filter((image) => !image.complete);
    if (images.length) await Promise.allSettled(images.map((image) => image.decode()));
    await new Promise((resolve) => requestAnimationFrame(() => {
      const channel = new MessageChannel();
      channel.port1.onmessage = resolve;
      channel.port2.postMessage(0);
    }));
    return performance.now();
  },

  findVisible: (container, selector) => [...container.querySelectorAll(selector)].find((e) => e.checkVisibility()),

  // Calls `callback` whenever the content of `container` may have changed. Returns a stop function.
  observeChanges(container, callback) {
    const observer = new MutationObserver(callback);
    observer.observe(container, { childList: true, attributes: true, subtree: true });
    container.addEventListener("input", callback); // toggling a checkbox changes no attribute
    return () => {
      observer.disconnect();
      container.removeEventListener("input", callback);
    };
  },

  // Sets `result` to a promise of the milliseconds from the next key press until a new element that
  // matches `selector` is painted, or of null after 2.5 s.
  observeKeyPress(container, selector) {
    const previous = this.findVisible(container, selector);
    let pressTime;
    addEventListener("keydown", (e) => { pressTime = e.timeStamp; }, { capture: true, once: true });
    this.result = new Promise((resolve) => {
      const stop = this.observeChanges(container, async () => {
        const current = this.findVisible(container, selector);
        if (!pressTime || !current || current === previous) return;
        stop();
        resolve((await this.waitForPaint(container)) - pressTime);
      });
      setTimeout(() => { stop(); resolve(null); }, 2500);
    });
  },

  // Observes each animation frame of a drag. `stop()` returns the number of blank frames, the
  // largest layout shift, the number of pictures, whether focus was kept, and the final lag in
  // milliseconds.
  observeDrag(container) {
    const getPicture = () => this.findVisible(container, ".lb-picture");
    const readout = container.querySelector(".widget-readout");
    const initialTop = getPicture().getBoundingClientRect().top;
    const counts = { blank: 0, shift: 0, pictures: 0 };
    let [value, element, html] = [readout.textContent, getPicture(), getPicture().innerHTML];
    let moveTime, paintTime, isRunning = true;
    const stop = this.observeChanges(container, async () => {
      if (value !== readout.textContent) [value, moveTime] = [readout.textContent, performance.now()];
      if (element === getPicture()) return;
      element = getPicture();
      if (html === element?.innerHTML) return;
      html = element?.innerHTML;
      counts.pictures++;
      paintTime = await this.waitForPaint(container);
    });
    (function sampleFrame() {
      const visiblePictures = [...container.querySelectorAll(".lb-picture")].filter((e) => e.offsetHeight);
      counts.blank += visiblePictures.length !== 1;
      counts.shift = Math.max(counts.shift, Math.abs(visiblePictures[0]?.getBoundingClientRect().top - initialTop));
      if (isRunning) requestAnimationFrame(sampleFrame);
    })();
    this.stop = () => {
      isRunning = false;
      stop();
      const focused = container.contains(document.activeElement);
      return { ...counts, focused, lag: Math.max(0, paintTime - moveTime) };
    };
  },
};

const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) {
  if (latencyProbe.delayMs) setTimeout(() => send.call(this, data), latencyProbe.delayMs);
  else send.call(this, data);
};
