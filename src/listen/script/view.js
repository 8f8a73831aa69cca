// Draws the whole page from the state. It runs for every frame of playback, so the costly parts are cached.

/** Writing the same text again would make a screen reader repeat it, and drop a selection. */
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

function setValue(select, value) {
  if (select.value !== String(value)) select.value = value;
}

const press = (buttons, pressed) => buttons.forEach((button, at) => (button.ariaPressed = at === pressed));

function render() {
  // Canvases keep neither their size nor their colours by themselves.
  const look = [document.body.clientWidth, devicePixelRatio, colour("page")].join();
  renderTake(take(), look);
  renderExcerpt(excerpt(), look);
  renderChoice();
  renderPlayer();
  renderTest();
  for (const chart of all(".chart")) renderPointers(chart);
}

const renderTake = cached((take) => {
  for (const parts of ["h2.per-take", "section.per-take"]) all(parts).forEach((part, at) => (part.hidden = at !== state.take));
  setText(byId("coverage"), coverage(take));
  byId("moments").replaceChildren(...take.excerpts.map(momentButton));
  drawLevels(byId("overview"), takeCurves(take), takeCurves(take));
  drawMarks(byId("overview"), takeCurves(take), take.excerpts);
  drawStretches(byId("overview"), take);
});

function coverage({ seconds, excerpts }) {
  const absent = gapsIn(seconds, excerpts).reduce((sum, [from, to]) => sum + to - from, 0);
  if (absent === 0) return "This input is short enough for the page to hold all of it. Click the overview to go to a time.";
  return `This page holds only excerpts: ${(seconds - absent).toFixed(1)} s of this input's ${clock(seconds, 1)}. Click a framed stretch to go there. The faded rest is in the whole files, linked below.`;
}

function momentButton({ moment, reduction_db }, number) {
  const button = element("button", "");
  const depth = reduction_db > 0 ? gainText(reduction_db) : "the peak; nothing was limited";
  button.append(element("span", "number", number + 1), ` ${clock(moment, 1)} · ${depth}`);
  button.dataset.excerpt = number;
  return button;
}

const renderExcerpt = cached((excerpt) => {
  setText(byId("excerpt-title"), `Excerpt ${state.excerpt + 1}, ${spanText(excerpt)}`);
  drawLevels(byId("waveform"), excerptCurves(excerpt), takeCurves(take()));
  drawMarks(byId("waveform"), excerpt, take().excerpts);
  all(".spectrogram").forEach((chart, at) => drawSpectrogram(chart, spectrogramsOf(excerpt)[at], excerpt));
  drawColourKey(byId("colour-key"));
});

function renderChoice() {
  setValue(byId("take"), state.take);
  for (const button of all("[data-excerpt]")) button.ariaPressed = Number(button.dataset.excerpt) === state.excerpt;
  all(".playable").forEach((stretch, at) => stretch.classList.toggle("current", at === state.excerpt));
  byId("missed").hidden = state.missed === null;
  if (state.missed === null) return;
  const nearest = nearestExcerpt(state.missed);
  setText(byId("missed-why"), `${clock(state.missed, 1)} is not in this page. To hear it, open one of the whole files below.`);
  setText(byId("nearest"), `Go to the nearest excerpt, ${spanText(take().excerpts[nearest])}`);
}

function renderPlayer() {
  setText(byId("play"), state.playing ? "Pause" : "Play");
  setText(byId("position"), clock(excerpt().start + state.position));
  byId("loop").checked = state.looping;
  Object.assign(byId("match"), { checked: isMatching(), disabled: state.round !== null || !canMatch() });
  // The pressed button and the meter would give X away.
  press(all(".track"), state.round ? null : state.track);
  byId("level").value = state.round ? 0 : player.level();
  setText(byId("headroom"), gainNote());
  setText(byId("match-note"), matchNote());
}

/** In a round it would give X away. */
function gainNote() {
  const down = -gainsDb().tracks[state.track];
  if (state.round || down < 0.05) return "";
  if (!isMatching()) return `Every track plays ${down.toFixed(1)} dB down, so that the raw one does not clip.`;
  return `This track plays ${down.toFixed(1)} dB down, so that none clips and the first three are equally loud.`;
}

function matchNote() {
  const { by, silent } = matchOf(excerpt());
  if (silent.length > 0) return `Loudness cannot be matched. Silent in this excerpt: ${silent.map(trackName).join(", ")}.`;
  return by === "RMS" && isMatching() ? "This excerpt is too short or too quiet for BS.1770 loudness, so the tracks are matched by RMS level." : "";
}

function renderTest() {
  const { round } = state;
  for (const name of ["a", "b", "trials"]) setValue(byId(`abx-${name}`), state[name]);
  for (const control of all(".track, select, [data-excerpt], #nearest")) control.disabled = round !== null;
  // The round's buttons stay in place, so that nothing else slides under a second click.
  for (const button of all(".abx-play, .abx-answer")) button.disabled = round === null;
  // A button that is truly disabled would lose the focus in every trial.
  for (const button of all(".abx-answer")) button.ariaDisabled = !hasHeardX();
  press(all(".abx-play"), round?.playing);
  byId("abx-start").disabled = !round && obstacle() !== "";
  setText(byId("abx-start"), round ? "Abandon" : "Start");
  setText(byId("abx-result"), testStatus());
  const scores = byId("abx-scores");
  scores.append(...state.scores.slice(scores.children.length).map((score) => element("li", "", score)));
}

/** The stretch of the input that a chart shows. */
const spanOf = (chart) => (chart.id === "overview" ? takeCurves(take()) : excerptCurves(excerpt()));

function renderPointers(chart) {
  const [span, { pointer }] = [spanOf(chart), state];
  chart.querySelector(".playhead").style.left = percent((excerpt().start + state.position - span.start) / span.seconds);
  const [cursor, readout] = [".cursor", ".readout"].map((part) => chart.querySelector(part));
  cursor.hidden = readout.hidden = pointer?.chart !== chart.id;
  if (readout.hidden) return;
  const time = span.start + pointer.x * span.seconds;
  const values = chart.matches(".spectrogram") ? cellAt(chart, pointer) : levelsAt(chart, pointer, time);
  setText(readout, [clock(time, span.seconds < 10 ? 3 : 2), ...values].join(" · "));
  cursor.style.left = readout.style.left = percent(pointer.x);
  // Shifted by the same share of its own width, it never leaves the chart.
  readout.style.translate = percent(-pointer.x);
}

function levelsAt(chart, { x }, time) {
  const pixel = 1 / chart.querySelector(".area").clientWidth;
  const near = (name) => largestBetween(spanOf(chart), name, x - pixel, x + pixel);
  const isAbsent = take().excerpts.every((excerpt) => distanceTo(excerpt, time) > 1e-6);
  return [`gain ${gainText(near("reduction"))}`, `raw ${signed(toDb(near("raw")), 1)} dBFS`, ...(isAbsent ? ["not in this page"] : [])];
}

function cellAt(chart, { x, y }) {
  const [width, height] = data.spectrogramSize;
  const index = (share, count) => Math.min(count - 1, Math.floor(share * count));
  const cell = spectrogramsOf(excerpt())[all(".spectrogram").indexOf(chart)][index(x, width) * height + index(1 - y, height)];
  return [`${(((1 - y) * data.rate) / 2000).toFixed(1)} kHz`, `${cell === 0 ? "≤ " : ""}${signed((cell / 255 - 1) * data.spectrogramRangeDb, 0)} dB`];
}
