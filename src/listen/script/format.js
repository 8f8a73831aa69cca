// Numbers as the page writes them.

/** Minutes and seconds, as in 1:02.5. */
function clock(seconds, decimals = 2) {
  const scale = 10 ** decimals;
  const units = Math.round(seconds * scale);
  const rest = (units % (60 * scale)) / scale;
  return `${Math.floor(units / (60 * scale))}:${rest < 10 ? "0" : ""}${rest.toFixed(decimals)}`;
}

/** With a true minus sign, and none on a value that rounds to zero. */
function signed(value, decimals) {
  const digits = Number.isFinite(value) ? Math.abs(value).toFixed(decimals) : "∞";
  return value < 0 && Number(digits) !== 0 ? `−${digits}` : digits;
}

const gainText = (reduction) => `${signed(-reduction, reduction < 1 && reduction > 0 ? 2 : 1)} dB`;
const spanText = ({ start, seconds }) => `${clock(start)} to ${clock(start + seconds)}`;

// Names are read from the markup, where they are already text.
const takeName = (take) => all("h2.per-take")[take].textContent;
const trackName = (track) => all(".track .name")[track].textContent;
