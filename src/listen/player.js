"use strict";

const FULL_SCALE = 32767;
const SWITCH_SECONDS = 0.004;

function decoded(base64, Type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Type(bytes.buffer);
}

/** Raw, clipped, limited, and what the clip and the limiter removed, all interleaved. */
function tracksOf(excerpt) {
  const raw = decoded(excerpt.raw, Float32Array);
  const limited = Float32Array.from(decoded(excerpt.limited, Int16Array), (steps) => steps / FULL_SCALE);
  const clipped = raw.map((sample) => Math.trunc(Math.fround(Math.max(-1, Math.min(1, sample)) * FULL_SCALE)) / FULL_SCALE);
  const removed = (kept) => raw.map((sample, at) => sample - kept[at]);
  return [raw, clipped, limited, removed(clipped), removed(limited)];
}

/** Plays every track at once and in step, so that switching is only a change of gain. */
class Player {
  constructor(rate, channels) {
    Object.assign(this, { rate, channels, sources: [], offset: 0, track: 2, looping: true, matching: true });
  }

  get playing() {
    return this.sources.length > 0;
  }

  get position() {
    const position = this.playing ? this.offset + Math.max(0, this.context.currentTime - this.startedAt) : this.offset;
    return this.looping ? position % this.duration : Math.min(position, this.duration);
  }

  load(tracks, levels, offset) {
    const resume = this.playing;
    this.pause();
    Object.assign(this, { tracks, levels, offset, buffers: null, duration: tracks[0].length / this.channels / this.rate });
    if (resume) this.play();
  }

  /** Decibels per track. All share the headroom that keeps the highest true peak under full scale. */
  gainsDb() {
    const loudness = this.levels.map((levels) => levels.loudness_lufs);
    const matched = this.matching && !loudness.includes(null);
    const match = loudness.map((own) => (matched ? Math.min(...loudness) - own : 0));
    const peaks = this.levels.map((levels, track) => (levels.true_peak_dbtp ?? -200) + (track > 0 ? match[track] : 0));
    const headroom = Math.min(0, -0.5 - Math.max(...peaks));
    return { headroom, tracks: [...match, 0, 0].map((gain) => gain + headroom) };
  }

  select(track) {
    this.track = track;
    const { tracks } = this.gainsDb();
    this.sources.forEach(({ gain }, at) => {
      gain.gain.setTargetAtTime(at === track ? 10 ** (tracks[at] / 20) : 0, this.context.currentTime, SWITCH_SECONDS);
    });
  }

  play() {
    // A browser allows audio only once the user has acted.
    if (!this.context) {
      this.context = new AudioContext({ sampleRate: this.rate });
      this.analyser = new AnalyserNode(this.context);
      this.analyser.connect(this.context.destination);
    }
    this.context.resume();
    this.buffers ??= this.tracks.map((samples) => this.bufferOf(samples));
    if (this.offset >= this.duration) this.offset = 0;
    this.startedAt = this.context.currentTime + 0.03;
    this.sources = this.buffers.map((buffer) => {
      const source = new AudioBufferSourceNode(this.context, { buffer, loop: this.looping });
      const gain = new GainNode(this.context, { gain: 0 });
      source.connect(gain).connect(this.analyser);
      source.start(this.startedAt, this.offset);
      return { source, gain };
    });
    this.sources[0].source.onended = () => this.seek(0, false);
    this.select(this.track);
  }

  pause() {
    if (!this.playing) return;
    this.offset = this.position;
    for (const { source, gain } of this.sources.splice(0)) {
      gain.gain.setTargetAtTime(0, this.context.currentTime, SWITCH_SECONDS);
      source.onended = () => gain.disconnect();
      source.stop(this.context.currentTime + 8 * SWITCH_SECONDS);
    }
  }

  seek(seconds, resume = this.playing) {
    this.pause();
    this.offset = Math.max(0, Math.min(seconds, this.duration));
    if (resume) this.play();
  }

  setLooping(looping) {
    const position = this.position;
    this.looping = looping;
    this.seek(position);
  }

  level() {
    if (!this.playing) return 0;
    const samples = new Float32Array(this.analyser.fftSize);
    this.analyser.getFloatTimeDomainData(samples);
    return samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0);
  }

  bufferOf(samples) {
    const { channels, rate } = this;
    const buffer = new AudioBuffer({ length: samples.length / channels, numberOfChannels: channels, sampleRate: rate });
    for (let channel = 0; channel < channels; channel++) {
      buffer.getChannelData(channel).forEach((_, frame, out) => (out[frame] = samples[frame * channels + channel]));
    }
    return buffer;
  }
}

/** The chance of at least `right` correct answers in `trials` guesses. */
function pValue(right, trials) {
  let ways = 1;
  let total = 0;
  for (let count = 0; count <= trials; count++) {
    if (count >= right) total += ways;
    ways = (ways * (trials - count)) / (count + 1);
  }
  return total / 2 ** trials;
}
