// Ticks and other things that are placed on a chart. They are elements, so that their text is the
// page's own and a playhead moves without a repaint.

const PIXELS_PER_TIME_TICK = 64;
const percent = (share) => `${100 * share}%`;

function element(tag, className, textContent = "", style = {}) {
  const made = Object.assign(document.createElement(tag), { className, textContent });
  Object.assign(made.style, style);
  return made;
}

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((digit) => digit * power).find((step) => step >= least * (1 - 1e-9));
}

const decimalsOf = (step) => Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));

function multiples(step, from, to) {
  const first = Math.ceil(from / step - 1e-9);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step);
}

function drawTimeTicks(chart, { start, seconds }) {
  const axis = chart.querySelector(".times");
  const least = (seconds * PIXELS_PER_TIME_TICK) / Math.max(1, axis.clientWidth);
  const step = least <= 10 ? roundStep(least) : ([15, 30].find((step) => step >= least) ?? 60 * roundStep(least / 60));
  const tick = (time) => element("span", "", clock(time, decimalsOf(step)), { left: percent((time - start) / seconds) });
  axis.replaceChildren(...multiples(step, start, start + seconds).map(tick));
}

/** `shareOf` gives a value's distance from the top of the lane. */
function drawScale(lane, values, shareOf, textOf) {
  const tick = (value) => element("span", "", textOf(value), { top: percent(shareOf(value)) });
  lane.querySelector(".scale").replaceChildren(...values.map(tick));
}

/** Moves ascending places apart until they are `gap` from each other and fit in `width`. */
function spread(places, gap, width) {
  const moved = [...places];
  moved.forEach((place, at) => (moved[at] = Math.max(place, at > 0 ? moved[at - 1] + gap : gap / 2)));
  for (let at = moved.length - 1; at >= 0; at--) moved[at] = Math.min(moved[at], (moved[at + 1] ?? width + gap / 2) - gap);
  return moved;
}
