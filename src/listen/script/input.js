// Turns clicks, keys and the browser's own events into changes of the state, and starts the page.

const SEEK_SECONDS = 0.5;
const DOUBLE_PRESS_MS = 500;

/** Wraps an event's action, so that a double click or a double press counts once. */
function single(action) {
  let last = -Infinity;
  return (event, ...rest) => {
    // `detail` counts clicks by the user's own double-click time, which may be longer.
    if (event.detail > 1 || event.timeStamp - last < DOUBLE_PRESS_MS) return;
    last = event.timeStamp;
    action(...rest);
  };
}

const answerOnce = single(answer);
/** A press that comes too early must not hold back the one that follows it. */
const tryAnswer = (event, choice) => hasHeardX() && answerOnce(event, choice);

byId("take").onchange = ({ target }) => chooseTake(Number(target.value));
byId("nearest").onclick = () => chooseExcerpt(nearestExcerpt(state.missed));
byId("play").onclick = togglePlaying;
byId("loop").onchange = toggleLooping;
byId("match").onchange = toggleMatching;
byId("abx-start").onclick = single(startOrAbandon);
for (const name of ["a", "b", "trials"]) byId(`abx-${name}`).onchange = ({ target }) => update({ [name]: Number(target.value) });
all(".track").forEach((button, track) => (button.onclick = () => chooseTrack(track)));
all(".abx-play").forEach((button, which) => (button.onclick = () => playBlind(which)));
all(".abx-answer").forEach((button, choice) => (button.onclick = (event) => tryAnswer(event, choice)));
// A whole file plays in its own tab, and would sound over the excerpt.
for (const link of all(".files a")) link.onclick = link.onauxclick = () => update({ playing: false });
// The moments' buttons are made anew for each input.
addEventListener("click", ({ target }) => {
  const number = target.closest("[data-excerpt]")?.dataset.excerpt;
  if (number !== undefined) chooseExcerpt(Number(number));
});

for (const chart of all(".chart")) {
  const area = chart.querySelector(".area");
  const pointerAt = ({ clientX, clientY }) => {
    const { left, top, width, height } = area.getBoundingClientRect();
    return { chart: chart.id, x: clamp((clientX - left) / width, 0, 1), y: clamp((clientY - top) / height, 0, 1) };
  };
  area.onpointerdown = area.onpointermove = (event) => update({ pointer: pointerAt(event) });
  // A finger hides what it points at, so its readout stays when it lifts.
  area.onpointerleave = ({ pointerType }) => pointerType !== "touch" && update({ pointer: null });
  area.onpointercancel = () => update({ pointer: null });
  area.onclick = (event) => (chart.id === "overview" ? goTo : seek)(pointerAt(event).x * spanOf(chart).seconds);
}

// A finger has no way to leave a chart but to touch something else.
addEventListener("pointerdown", ({ target }) => target.closest(".area") || update({ pointer: null }));

// A click leaves the focus on its control, where Space would press that again. By the time of a key,
// `:focus-visible` no longer tells.
let focusCameByKeyboard = false;
let focused = null;
// A window that gets the focus back announces its control again, which says nothing of how that was reached.
addEventListener("focusin", ({ target }) => {
  if (target !== focused) focusCameByKeyboard = target.matches(":focus-visible");
  focused = target;
});
addEventListener("focusout", ({ target }) => target === document.activeElement || (focused = null));
addEventListener("pointerdown", () => (focusCameByKeyboard = false));
const pressesControl = ({ key, target }) => key === " " && focusCameByKeyboard && target.matches("button:enabled, input:enabled");
// Some browsers press a control as the key comes up, whatever was done as it went down.
addEventListener("keyup", (event) => event.key === " " && !pressesControl(event) && event.preventDefault());

const SHORTCUTS = new Map([
  ["escape", () => update({ pointer: null })],
  [" ", togglePlaying],
  ["p", togglePlaying],
  ["l", toggleLooping],
  ["m", toggleMatching],
  ["n", nextExcerpt],
  ["arrowleft", () => seek(state.position - SEEK_SECONDS)],
  ["arrowright", () => seek(state.position + SEEK_SECONDS)],
  ...all(".track").map((_, track) => [`${track + 1}`, () => chooseTrack(track)]),
  ...["a", "b", "x"].map((key, which) => [key, () => playBlind(which)]),
  ...["j", "k"].map((key, choice) => [key, (event) => tryAnswer(event, choice)]),
]);

addEventListener("keydown", (event) => {
  // A held Enter would click the focused button again and again.
  if (event.key === "Enter" && event.repeat) return event.preventDefault();
  const action = SHORTCUTS.get(event.key.toLowerCase());
  if (!action || pressesControl(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  // This also keeps a focused picker from taking the key as a choice.
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(event);
});

addEventListener("resize", () => update());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());
// This comes after a browser has put back any form values of its own, and overwrites them.
addEventListener("pageshow", () => update());
addEventListener("pagehide", () => {
  update({ playing: false, pointer: null });
  saveState();
});

update(savedState());
