// The pictures: gain and waveform, the moments' marks, and spectrograms.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Clears the canvas in `parent`, and gives it the screen's own pixels. */
function surface(parent) {
  const canvas = parent.querySelector("canvas");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.max(1, Math.round(size * devicePixelRatio)));
  Object.assign(canvas, { width, height });
  return { context: canvas.getContext("2d"), width, height };
}

const columns = (curves, name, width) => Array.from({ length: width }, (_, x) => largestBetween(curves, name, x / width, (x + 1) / width));

function stroke(context, name, points) {
  Object.assign(context, { strokeStyle: colour(name), lineWidth: 1.3 * devicePixelRatio, lineJoin: "round" });
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
}

/** The scales come from the whole input, so that its excerpts can be compared. */
function drawLevels(chart, curves, whole) {
  drawGain(chart.querySelector(".lane.gain"), curves, largest(whole.reduction));
  drawWave(chart.querySelector(".lane.wave"), curves, 1.1 * Math.max(1, largest(whole.raw)));
  drawTimeTicks(chart, curves);
}

function drawGain(lane, curves, deepest) {
  const { context, width, height } = surface(lane);
  const step = roundStep(Math.max(deepest, 0.03) / 3);
  const depth = step * Math.max(1, Math.ceil(deepest / step));
  const shareOf = (reduction) => 0.1 + (0.8 * reduction) / depth;
  const ticks = multiples(step, 0, deepest > 0 ? depth : 0);
  drawScale(lane, ticks, shareOf, (reduction) => `${signed(-reduction, reduction > 0 ? decimalsOf(step) : 0)} dB`);
  context.fillStyle = colour("rule");
  for (const tick of ticks) context.fillRect(0, Math.round(shareOf(tick) * height), width, devicePixelRatio);
  stroke(context, "c2", columns(curves, "reduction", width).map((reduction, x) => [x, shareOf(reduction) * height]));
  lane.querySelector(".idle").hidden = deepest > 0;
}

function drawWave(lane, curves, top) {
  const { context, width, height } = surface(lane);
  const shareOf = (sample) => 0.5 - sample / top / 2;
  for (const [name, fill] of [["raw", "c1"], ["limited", "c0"]]) {
    context.fillStyle = colour(fill);
    columns(curves, name, width).forEach((peak, x) => context.fillRect(x, shareOf(peak) * height, 1, Math.max(1, (peak / top) * height)));
  }
  // However low the lane is, a step must fit in it.
  const step = Math.min(Math.floor(0.92 * top), roundStep(Math.max(1, (2 * top * 18) / Math.max(1, lane.clientHeight))));
  drawScale(lane, multiples(step, -0.92 * top, 0.92 * top), shareOf, (sample) => `${signed(sample, 0)} FS`);
  all(".ceiling", lane).forEach((line, side) => {
    line.hidden = data.ceiling === null || data.ceiling > top;
    line.style.top = percent(shareOf(side === 0 ? data.ceiling : -data.ceiling));
  });
}

/** Numbered buttons over a chart, each with a line to its moment, since close ones must move apart. */
function drawMarks(chart, { start, seconds }, excerpts) {
  const strip = chart.querySelector(".marks");
  const marks = excerpts
    .map(({ moment }, number) => ({ number, share: (moment - start) / seconds }))
    .filter(({ share }) => share >= 0 && share <= 1)
    .sort((a, b) => a.share - b.share);
  const buttons = marks.map(({ number }) => {
    const button = element("button", "mark");
    button.append(element("span", "number", number + 1));
    button.dataset.excerpt = number;
    button.ariaLabel = `Moment ${number + 1}`;
    return button;
  });
  strip.replaceChildren(strip.querySelector("canvas"), ...buttons);
  const places = spread(marks.map(({ share }) => share * strip.clientWidth), buttons[0]?.offsetWidth, strip.clientWidth);
  const { context, width, height } = surface(strip);
  marks.forEach(({ share }, at) => {
    buttons[at].style.left = percent(places[at] / strip.clientWidth);
    stroke(context, "soft", [[places[at] * devicePixelRatio, 0], [share * width, height]]);
  });
  chart.querySelector(".moment-lines").replaceChildren(...marks.map(({ share }) => element("i", "", "", { left: percent(share) })));
}

/** Frames what can be played, and fades the rest. */
function drawStretches(chart, { seconds, excerpts }) {
  const band = (className, from, to) => element("i", className, "", { left: percent(from / seconds), width: percent((to - from) / seconds) });
  const stretches = excerpts.map(({ start, seconds }) => band("playable", start, start + seconds));
  chart.querySelector(".stretches").replaceChildren(...gapsIn(seconds, excerpts).map(([from, to]) => band("absent", from, to)), ...stretches);
}

/** The stretches, as `[from, to]`, that no excerpt covers. */
function gapsIn(seconds, excerpts) {
  const gaps = [];
  let covered = 0;
  for (const next of [...excerpts, { start: seconds, seconds: 0 }].sort((a, b) => a.start - b.start)) {
    // Excerpts start on a block, which may leave less than one over.
    if (next.start - covered >= data.block / data.rate) gaps.push([covered, next.start]);
    covered = Math.max(covered, next.start + next.seconds);
  }
  return gaps;
}

const HEAT = Array.from({ length: 256 }, (_, cell) => {
  const level = cell / 255;
  return [420 * level ** 1.2, 290 * level ** 2.4, 25 + 140 * Math.sin(Math.PI * Math.min(1, 1.4 * level)) + 170 * level ** 6, 255];
});

/** Cells go column by column, from the bottom up. */
function paintCells(canvas, cells, width, height) {
  Object.assign(canvas, { width, height });
  const image = new ImageData(width, height);
  cells.forEach((cell, at) => image.data.set(HEAT[cell], 4 * ((height - 1 - (at % height)) * width + Math.floor(at / height))));
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function drawSpectrogram(chart, cells, excerpt) {
  const top = data.rate / 2000;
  const step = roundStep(top / 5);
  paintCells(chart.querySelector("canvas"), cells, ...data.spectrogramSize);
  drawScale(chart, multiples(step, 0, top), (kHz) => 1 - kHz / top, (kHz) => `${kHz.toFixed(decimalsOf(step))} kHz`);
  drawTimeTicks(chart, excerpt);
}

function drawColourKey(key) {
  const range = data.spectrogramRangeDb;
  paintCells(key.querySelector("canvas"), [...HEAT.keys()], HEAT.length, 1);
  const tick = (level) => element("span", "", `${signed(level, 0)} dB`, { left: percent(1 + level / range) });
  const step = (25 * key.clientWidth) / range < PIXELS_PER_TIME_TICK ? 50 : 25;
  key.querySelector(".times").replaceChildren(...multiples(step, -range, 0).map(tick));
}
