// Calls to the service. Every failure becomes an error whose message is for the reader.

const PATIENCE_SECONDS = 8;

export class Locked extends Error {}

export async function call(path, token, body) {
  const headers = {"Content-Type": "application/json"};
  if (/[^ -~]/.test(token)) throw new Locked("The token is wrong.");
  if (token) headers.Authorization = "Bearer " + token;
  let reply, text;
  try {
    reply = await fetch(path, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(1000 * PATIENCE_SECONDS),
    });
    text = await reply.text();
  } catch (error) {
    throw new Error(error.name == "TimeoutError"
      ? `The service has not answered for ${PATIENCE_SECONDS} seconds.`
      : "The service cannot be reached. It may have stopped.");
  }
  if (reply.status == 401) {
    throw new Locked(token ? "The token is wrong." : "Enter the service's token.");
  }
  if (!reply.headers.get("Content-Type")?.includes("json")) {  // a proxy's own page
    throw new Error(`The service cannot be reached (status ${reply.status}). It may have stopped.`);
  }
  const answer = JSON.parse(text);
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Makes a loader under which a slow reply never replaces that to a later request.
export function newestOnly() {
  let latest;
  return async (load, show, fail) => {
    const turn = latest = Symbol();
    try {
      const answer = await load();
      if (turn == latest) show(answer);
    } catch (error) {
      if (turn == latest) fail(error);
    }
  };
}
