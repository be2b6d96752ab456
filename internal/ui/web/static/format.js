const plain = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
// The norm of an exploding gradient has too many digits to write out.
const HUGE = 1e12;

export const count = (n) => plain.format(Math.round(n));
export const short = (n) => compact.format(n);
export const gibibytes = (bytes) => (bytes == null ? "–" : `${(bytes / 2 ** 30).toFixed(1)} GiB`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const when = (date) => moment.format(date);

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= HUGE || (size && size < 0.001)) return Number(value.toPrecision(3)).toExponential().replace("+", "");
  return size >= 1000 ? count(value) : String(Number(value.toPrecision(4)));
}

/** Rounds a half to the even digit, as the terminal does. The text has the number's exact value. */
export function fixed(value, digits) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false };
  return new Intl.NumberFormat("en", options).format(value.toFixed(60));
}

/** An axis has one notation, and as many digits as tell its ticks apart. */
export function tickLabels(ticks) {
  const sizes = ticks.filter(Boolean).map(Math.abs);
  const extreme = sizes.some((size) => size >= HUGE) || sizes.every((size) => size < 0.001);
  const notation = extreme ? "scientific" : sizes.every((size) => size % 1000 === 0) ? "compact" : "standard";
  for (let digits = 3; ; digits++) {
    const format = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: digits });
    const exact = (tick) => tick == null || Math.abs(tick.toPrecision(digits) - tick) <= 1e-9 * Math.max(...sizes, 0);
    if (digits === 10 || ticks.every(exact)) return ticks.map((tick) => (tick == null ? "" : tick ? format.format(tick).replace("E", "e") : "0"));
  }
}

/** The figure that says most about a run's last step. A stored run may have only a reward. */
export const leading = (run) => run.leading ?? (run.reward == null ? { name: "loss", value: run.loss } : { name: "reward", value: run.reward });

/** GRPO's loss stays near 0, whatever the model learns. */
export const lossTells = (run) => leading(run).name !== "reward";

export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const [m, hours] = [Math.floor(s / 60), Math.floor(s / 3600)];
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
  if (hours) return `${hours}h ${m % 60}m`;
  return m ? `${m}m ${s % 60}s` : `${s}s`;
}

export const age = (time) => duration((Date.now() - new Date(time)) / 1000).split(" ")[0] + " ago";
export const atRest = (run) => ["Succeeded", "Failed", "Suspended"].includes(run.state);

/** A command line for a run, wherever it is. */
export const command = (verb, run) => `tutti ${verb} ${run.name}${run.target === "local" ? "" : ` --on ${run.target}`}`;
