// Signs in, and then polls the gateway's status once a second. Each request is
// independent, so an upgrade needs no special handling.

import { readEvents, readStatus, token } from "./api.js";
import { getById, setText } from "./dom.js";
import { getLastEventId, showEvents } from "./events.js";
import { showGateway } from "./gateway.js";
import { showDrains, showPools } from "./pools.js";
import { showTraffic } from "./traffic.js";

const refreshIntervalMs = 1000;
const main = document.querySelector("main");
let timer;
let latestRefreshId = 0; // only the most recent refresh may show its result

async function refreshPage() {
  clearTimeout(timer);
  const refreshId = ++latestRefreshId;
  try {
    const status = await readStatus();
    const events = await readEvents(getLastEventId(status));
    if (refreshId !== latestRefreshId) return;
    showStatus(status, events);
  } catch (error) {
    if (refreshId !== latestRefreshId) return;
    if (error.status === 401) return showSignIn("The gateway did not accept that token.");
    setText(getById("connection-status"), error.status ? error.message : "no response; retrying", "bad");
    main.classList.add("stale");
  }
  timer = setTimeout(refreshPage, refreshIntervalMs);
}

function showStatus(status, events) {
  showGateway(status);
  showTraffic(status);
  showPools(status);
  showDrains(status);
  showEvents(events);
  setText(getById("connection-status"), "live", "good");
  main.classList.remove("stale");
  setSignedIn(true);
}

function setSignedIn(isSignedIn) {
  getById("sign-in").hidden = isSignedIn;
  main.hidden = getById("summary").hidden = getById("sign-out").hidden = !isSignedIn;
}

function showSignIn(errorMessage) {
  token.clear();
  setSignedIn(false);
  setText(getById("connection-status"), "");
  setText(getById("sign-in-error"), errorMessage);
  getById("token").focus();
}

// startSession accepts a token in the URL fragment, which is never sent to a server. It removes
// the fragment from the address bar, so that a copied link or a shared screen does not leak it.
function startSession() {
  const [, urlToken] = location.hash.match(/^#token=(.+)/) ?? [];
  if (urlToken) {
    history.replaceState(null, "", location.pathname);
    token.set(new URLSearchParams(`token=${urlToken.replaceAll("+", "%2B")}`).get("token")); // base64 contains "+"
  }
  if (token.get()) refreshPage();
  else showSignIn("");
}

getById("sign-in").addEventListener("submit", event => {
  event.preventDefault();
  token.set(getById("token").value.trim());
  event.target.reset();
  refreshPage();
});
getById("sign-out").addEventListener("click", () => {
  token.clear();
  location.reload();
});
addEventListener("drainchange", refreshPage);
addEventListener("hashchange", startSession);
startSession();
