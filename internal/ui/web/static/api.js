export const idOf = (run) => `${run.target}/${run.name}`;
export const pathOf = (run, part) => `api/runs/${encodeURIComponent(run.target)}/${encodeURIComponent(run.name)}/${part}`;

async function request(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Error("tutti does not answer. Start `tutti ui` again, and this page will carry on.");
  }
  if (!response.ok) throw new Error((await response.text()).trim() || response.statusText);
  return response;
}

export const get = async (path, signal) => (await request(path, { signal })).json();

/** Yields each line of a response as it arrives. */
export async function* lines(path, options) {
  const reader = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const whole = (rest + part.value).split("\n");
    rest = whole.pop();
    yield* whole.filter(Boolean);
  }
}

/** Wraps an async function so that calls never overlap: one made meanwhile runs once, afterwards. */
export function inTurn(work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      busy = false;
    }
  };
}
