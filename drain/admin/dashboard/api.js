// A client for the admin API.

const requestTimeoutMs = 5000;

// The token is kept in session storage. Unlike a cookie, that is not shared with
// other ports, and the browser never sends it automatically.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: value => sessionStorage.setItem("token", value),
  clear: () => sessionStorage.removeItem("token"),
};

// sendRequest throws an Error on failure. Its status is set if the gateway responded.
async function sendRequest(method, path, query = {}) {
  const response = await fetch(`../v1/${path}?${new URLSearchParams(query)}`, {
    method,
    headers: { Authorization: `Bearer ${token.get()}` },
    cache: "no-store",
    signal: AbortSignal.timeout(requestTimeoutMs),
  });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).detail), { status: response.status });
}

// readStatus adds a field "now" with the gateway's clock, for comparison with the times in the status.
export async function readStatus() {
  const response = await sendRequest("GET", "status");
  return { ...await response.json(), now: new Date(response.headers.get("Date")) };
}

// Event ids continue across an upgrade, so reading after the last id misses no event.
export async function readEvents(after) {
  const stream = await (await sendRequest("GET", "events", { after, follow: false })).text();
  return stream.split("\n").filter(line => line.startsWith("data: ")).map(line => JSON.parse(line.slice("data: ".length)));
}

export const drainTarget = (target, force) =>
  sendRequest("PUT", `drains/${encodeURIComponent(target)}`, { wait: false, force, reason: "from the dashboard" });

export const undrainTarget = target => sendRequest("DELETE", `drains/${encodeURIComponent(target)}`, { wait: false });
