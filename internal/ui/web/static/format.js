const plain = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const count = (n) => plain.format(Math.round(n));
export const short = (n) => compact.format(n);
export const gibibytes = (bytes) => (bytes == null ? "–" : `${(bytes / 2 ** 30).toFixed(1)} GiB`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const when = (date) => moment.format(date);

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1000) return count(value);
  return size && size < 0.001 ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(4)));
}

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
