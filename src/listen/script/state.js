// Everything that can change. The sound and the page follow from it, and no control is ever read back.

/** Playing starts this long before a moment. */
const LEAD_SECONDS = 1;
const cueOf = ({ start, moment }) => Math.max(0, moment - start - LEAD_SECONDS);

const state = {
  take: 0,
  excerpt: 0,
  track: LIMITED,
  playing: false,
  /** Seconds into the excerpt. */
  position: cueOf(data.takes[0].excerpts[0]),
  looping: true,
  matching: true,
  /** `{ chart, x, y }` while a pointer is on a chart, in shares of its size. */
  pointer: null,
  /** The time of a click on the overview where no audio is embedded. */
  missed: null,
  /** The ABX test's tracks and length, the round under way, and the scores of those that are finished. */
  a: CLIPPED,
  b: LIMITED,
  trials: 10,
  round: null,
  scores: [],
};

const take = () => data.takes[state.take];
const excerpt = () => take().excerpts[state.excerpt];
/** A louder track is easy to pick and says nothing about the limiter, so a round always matches. */
const isMatching = () => canMatch() && (state.matching || state.round !== null);
const canMatch = () => matchOf(excerpt()).silent.length === 0;
const gainsDb = () => gainsOf(excerpt(), isMatching());

const player = new Player(data.rate, data.channels, () => update({ playing: false, position: 0, round: roundAtEnd() }));
let frame, lastElapsed;

/** The only way that the state changes. A `position` among the changes seeks. */
function update(changes = {}) {
  if (player.playing) Object.assign(state, { position: player.position, round: roundAfter(player.elapsed - lastElapsed) });
  Object.assign(state, changes);
  const { playing, looping, position } = state;
  const track = state.round ? blindTrack() : state.track;
  player.follow({ playing, looping, position, track, seeks: "position" in changes, tracks: tracksOf(excerpt()), gainDb: gainsDb().tracks[track] });
  lastElapsed = player.elapsed;
  render();
  cancelAnimationFrame(frame);
  if (playing) frame = requestAnimationFrame(() => update());
}

const chooseTake = (take) => update({ take, excerpt: 0, position: cueOf(data.takes[take].excerpts[0]), missed: null, pointer: null });
/** All trials of a round are on one excerpt. */
function chooseExcerpt(excerpt, position = cueOf(take().excerpts[excerpt])) {
  if (!state.round || excerpt === state.excerpt) update({ excerpt, position, missed: null });
}
const nextExcerpt = () => state.round || chooseExcerpt((state.excerpt + 1) % take().excerpts.length);
const seek = (position) => update({ position: clamp(position, 0, excerpt().seconds), missed: null });
const togglePlaying = () => update({ playing: !state.playing });
const toggleLooping = () => update({ looping: !state.looping });
const toggleMatching = () => update(state.round || !canMatch() ? {} : { matching: !state.matching });
const chooseTrack = (track) => update(state.round ? {} : { track });

const distanceTo = ({ start, seconds }, time) => Math.max(0, start - time, time - start - seconds);

/** Excerpts may overlap, and then the current one wins. */
function nearestExcerpt(time) {
  const distances = take().excerpts.map((excerpt) => distanceTo(excerpt, time));
  const least = Math.min(...distances);
  return distances[state.excerpt] === least ? state.excerpt : distances.indexOf(least);
}

/** Goes to a time in the whole input, if the page holds it. */
function goTo(time) {
  const number = nearestExcerpt(time);
  const nearest = take().excerpts[number];
  if (distanceTo(nearest, time) > 0) update({ missed: time });
  else chooseExcerpt(number, time - nearest.start);
}

// The tab keeps the state through Back and a reload, for this very page only: one that has been
// written anew may hold other inputs. Where storage is forbidden, the page starts afresh.
const STORAGE_KEY = `listen-${byId("data").dataset.digest}`;

function saveState() {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state));
  } catch {}
}

function savedState() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
  } catch {
    return {};
  }
}
