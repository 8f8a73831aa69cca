
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);
const player = new Player(data.rate, data.channels);
const view = { take: 0, excerpt: 0 };
/** The ABX round under way, or null. */
let round = null;

const take = () => data.takes[view.take];
const excerpt = () => take().excerpts[view.excerpt];
const press = (buttons, pressed) => buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === pressed));

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function showTake(number) {
  view.take = number;
  for (const selector of ["h2.per-take", "section.per-take"]) all(selector).forEach((part, at) => (part.hidden = at !== number));
  const buttons = take().excerpts.map(({ moment, reduction_db }, at) => {
    const depth = reduction_db > 0 ? `−${reduction_db.toFixed(1)} dB` : "the peak; nothing was limited";
    return Object.assign(document.createElement("button"), { textContent: `${clock(moment)} · ${depth}`, onclick: () => showExcerpt(at) });
  });
  byId("moments").replaceChildren(...buttons);
  showExcerpt(0);
}

function showExcerpt(number) {
  view.excerpt = number;
  const { start, moment, levels, spectrograms } = excerpt();
  player.load(tracksOf(excerpt()), levels, Math.max(0, moment - start - 1));
  press([...byId("moments").children], number);
  all(".spectrogram").forEach((canvas, at) => drawSpectrogram(canvas, decoded(spectrograms[at], Uint8Array), data.spectrogramSize));
  showHeadroom();
  redraw();
}

function showHeadroom() {
  const { headroom } = player.gainsDb();
  byId("headroom").textContent = headroom < 0 ? `Every track plays ${(-headroom).toFixed(1)} dB down, so that the raw one does not clip.` : "";
}

function redraw() {
  const { peaks, gains, seconds } = take();
  const overview = drawLevels(byId("overview"), peaks, peaks.map((peak) => Math.min(peak, data.ceiling)), gains);
  drawBand(byId("overview"), overview, excerpt().start / seconds, (excerpt().start + player.duration) / seconds);
  view.picture = drawLevels(byId("waveform"), player.tracks[0], player.tracks[2], decoded(excerpt().gains, Float32Array));
  view.drawnAt = null;
}

function tick() {
  const position = player.position;
  if (position !== view.drawnAt) drawBand(byId("waveform"), view.picture, position / player.duration, position / player.duration);
  view.drawnAt = position;
  byId("position").value = clock(excerpt().start + position);
  byId("play").textContent = player.playing ? "Pause" : "Play";
  // The meter would give X away.
  byId("level").value = round ? 0 : player.level();
  requestAnimationFrame(tick);
}

function chooseTrack(track) {
  player.select(track);
  press(all(".track"), track);
}

function setRound(next) {
  round = next;
  byId("abx-round").hidden = !round;
  byId("abx-start").textContent = round ? "Abandon" : "Start";
  for (const control of all(".track, #match, #take, #abx-a, #abx-b, #abx-trials")) control.disabled = Boolean(round);
  // A louder track is easy to pick, and says nothing about the limiter.
  player.matching = Boolean(round) || byId("match").checked;
  press(all(".track"), -1);
  if (round) nextTrial();
  else chooseTrack(2);
}

function startOrAbandon() {
  const tracks = [byId("abx-a").selectedIndex, byId("abx-b").selectedIndex];
  const same = !round && tracks[0] === tracks[1];
  byId("abx-result").textContent = same ? "Choose two different tracks." : "";
  setRound(round || same ? null : { tracks, trials: Number(byId("abx-trials").value), done: 0, right: 0 });
}

function nextTrial() {
  round.x = crypto.getRandomValues(new Uint8Array(1))[0] & 1;
  byId("abx-result").textContent = `Trial ${round.done + 1} of ${round.trials}`;
  playBlind(2);
}

function playBlind(which) {
  player.select(round.tracks[which === 2 ? round.x : which]);
  press(all(".abx-play"), which);
  if (!player.playing) player.play();
}

function answer(which) {
  round.right += Number(which === round.x);
  if (++round.done < round.trials) return nextTrial();
  const p = pValue(round.right, round.trials);
  const meaning = p < 0.05 ? "Guessing is an unlikely explanation." : "Guessing could well give that.";
  byId("abx-result").textContent = `${round.right} of ${round.trials} right, p = ${p.toPrecision(3)}. ${meaning}`;
  setRound(null);
}

const shareAt = (event) => event.offsetX / event.target.clientWidth;
byId("take").onchange = (event) => showTake(event.target.selectedIndex);
byId("play").onclick = () => (player.playing ? player.pause() : player.play());
byId("loop").onchange = (event) => player.setLooping(event.target.checked);
byId("match").onchange = (event) => {
  player.matching = event.target.checked;
  player.select(player.track);
  showHeadroom();
};
byId("waveform").onclick = (event) => player.seek(shareAt(event) * player.duration);
byId("overview").onclick = (event) => {
  const distances = take().excerpts.map(({ moment }) => Math.abs(moment - shareAt(event) * take().seconds));
  showExcerpt(distances.indexOf(Math.min(...distances)));
};
byId("abx-start").onclick = startOrAbandon;
all(".track").forEach((button, at) => (button.onclick = () => chooseTrack(at)));
all(".abx-play").forEach((button, at) => (button.onclick = () => playBlind(at)));
all(".abx-answer").forEach((button, at) => (button.onclick = () => answer(at)));

const keys = new Map([
  [" ", () => byId("play").click()],
  ["l", () => byId("loop").click()],
  ["m", () => byId("match").click()],
  ["n", () => showExcerpt((view.excerpt + 1) % take().excerpts.length)],
  ["arrowleft", () => player.seek(player.position - 0.5)],
  ["arrowright", () => player.seek(player.position + 0.5)],
  ...all(".track").map((button, at) => [`${at + 1}`, () => button.click()]),
  ...["a", "b", "x"].map((key, at) => [key, () => round && playBlind(at)]),
  ...["j", "k"].map((key, at) => [key, () => round && answer(at)]),
]);
const actionFor = (event) => (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select") ? null : keys.get(event.key.toLowerCase()));
addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
// Firefox would also click the focused button when the space bar comes up.
addEventListener("keyup", (event) => event.key === " " && actionFor(event) && event.preventDefault());
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

// A reload may bring the controls back as they were left.
Object.assign(player, { looping: byId("loop").checked, matching: byId("match").checked });
showTake(byId("take").selectedIndex);
chooseTrack(2);
tick();
