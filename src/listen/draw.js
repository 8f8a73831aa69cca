
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** The largest `measure` in each of `count` equal stretches. */
function columns(values, count, measure) {
  return Array.from({ length: count }, (_, column) => {
    const start = Math.floor((column * values.length) / count);
    const end = Math.max(start + 1, Math.floor(((column + 1) * values.length) / count));
    let largest = 0;
    for (let at = start; at < end; at++) largest = Math.max(largest, measure(values[at]));
    return largest;
  });
}

/** Draws the raw envelope, the limited one over it and the gain curve, and returns the picture. */
function drawLevels(canvas, raw, limited, gains) {
  const scale = devicePixelRatio;
  const width = (canvas.width = Math.max(1, Math.round(canvas.clientWidth * scale)));
  const height = (canvas.height = Math.max(1, Math.round(canvas.clientHeight * scale)));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const envelopes = [raw, limited].map((values) => columns(values, width, Math.abs));
  const top = Math.max(1, ...envelopes[0]);
  const [gainHeight, middle, half] = [0.3 * height, 0.66 * height, 0.32 * height];
  envelopes.forEach((peaks, layer) => {
    context.fillStyle = colour(layer === 0 ? "c1" : "c0");
    peaks.forEach((peak, x) => context.fillRect(x, middle - (peak / top) * half, 1, Math.max(1, (2 * peak * half) / top)));
  });
  const reductions = columns(gains, width, (gain) => -20 * Math.log10(Math.max(gain, 1e-30)));
  const deepest = Math.max(1, ...reductions);
  context.strokeStyle = colour("c2");
  context.lineWidth = 1.3 * scale;
  context.beginPath();
  reductions.forEach((reduction, x) => context.lineTo(x, 3 * scale + (reduction / deepest) * gainHeight));
  context.stroke();
  context.fillStyle = colour("soft");
  context.font = `${11 * scale}px system-ui`;
  context.fillText(`−${deepest.toFixed(1)} dB`, 4 * scale, gainHeight + 3 * scale);
  return context.getImageData(0, 0, width, height);
}

/** Redraws a picture with a band over it, from and to shares of its width. */
function drawBand(canvas, picture, from, to) {
  const context = canvas.getContext("2d");
  context.putImageData(picture, 0, 0);
  context.fillStyle = colour("ink");
  context.globalAlpha = to > from ? 0.22 : 1;
  context.fillRect(from * canvas.width, 0, Math.max(devicePixelRatio, (to - from) * canvas.width), canvas.height);
  context.globalAlpha = 1;
}

function drawSpectrogram(canvas, cells, [width, height]) {
  Object.assign(canvas, { width, height });
  const image = new ImageData(width, height);
  cells.forEach((cell, at) => {
    const pixel = (height - 1 - (at % height)) * width + Math.floor(at / height);
    const level = cell / 255;
    image.data.set([420 * level ** 1.2, 290 * level ** 2.4, 25 + 140 * Math.sin(Math.PI * Math.min(1, 1.4 * level)) + 170 * level ** 6, 255], 4 * pixel);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
