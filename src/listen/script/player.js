// The sound. It decides nothing: `follow` brings it into line with the state.

const SWITCH_SECONDS = 0.004;
/** Long enough for every source to start on the same frame. */
const START_DELAY_SECONDS = 0.03;

/** Plays every track at once and in step, so that switching is only a change of gain. */
class Player {
  sources = [];

  constructor(rate, channels, onEnded) {
    Object.assign(this, { rate, channels, onEnded });
    this.buffersOf = cached((tracks) => tracks.map((samples) => this.bufferOf(samples)));
  }

  get playing() {
    return this.sources.length > 0;
  }

  /** Seconds that have sounded since the sources started. It stands still if the browser holds audio back. */
  get elapsed() {
    return this.playing ? Math.max(0, this.context.currentTime - this.startedAt) : 0;
  }

  get position() {
    const [position, { duration }] = [this.offset + this.elapsed, this.sources[0].source.buffer];
    return this.looping ? position % duration : Math.min(position, duration);
  }

  follow({ playing, tracks, looping, position, seeks, track, gainDb }) {
    if (!playing || seeks || tracks !== this.tracks || looping !== this.looping) this.stop();
    if (!playing) return;
    if (!this.playing) this.start(tracks, looping, position);
    this.sources.forEach((source, at) => this.fade(source, at === track ? 10 ** (gainDb / 20) : 0));
  }

  start(tracks, looping, position) {
    // A browser allows audio only once the user has acted.
    if (!this.context) {
      this.context = new AudioContext({ sampleRate: this.rate });
      this.analyser = new AnalyserNode(this.context);
      this.analyser.connect(this.context.destination);
    }
    this.context.resume();
    const buffers = this.buffersOf(tracks);
    const offset = position < buffers[0].duration ? position : 0;
    Object.assign(this, { tracks, looping, offset, startedAt: this.context.currentTime + START_DELAY_SECONDS });
    this.sources = buffers.map((buffer) => {
      const source = new AudioBufferSourceNode(this.context, { buffer, loop: looping });
      const gain = new GainNode(this.context, { gain: 0 });
      source.connect(gain).connect(this.analyser);
      source.start(this.startedAt, offset);
      return { source, gain, target: 0 };
    });
    this.sources[0].source.onended = this.onEnded;
  }

  stop() {
    for (const playing of this.sources.splice(0)) {
      this.fade(playing, 0);
      playing.source.onended = () => playing.gain.disconnect();
      playing.source.stop(this.context.currentTime + 8 * SWITCH_SECONDS);
    }
  }

  fade(source, target) {
    if (source.target !== target) source.gain.gain.setTargetAtTime(target, this.context.currentTime, SWITCH_SECONDS);
    source.target = target;
  }

  level() {
    if (!this.playing) return 0;
    const samples = new Float32Array(this.analyser.fftSize);
    this.analyser.getFloatTimeDomainData(samples);
    return largest(samples);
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
