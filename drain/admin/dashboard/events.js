// Renders the event timeline.

import { getById, renderList, setText } from "./dom.js";

// Failed requests and other events are limited separately, so that the failures
// during an outage do not evict the event that caused it.
const maxEventsPerGroup = 200;

const tones = { order: "accent", process: "violet", request: "bad" };
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

const requestsCheckbox = getById("with-requests");
requestsCheckbox.addEventListener("change", () => showEvents([]));

let events = []; // oldest first
let supervisorPid;

// getLastEventId returns the id of the last event that was read, or 0 after a gateway restart.
export function getLastEventId(status) {
  if (status.pid !== supervisorPid) [events, supervisorPid] = [[], status.pid];
  return events.at(-1)?.id ?? 0;
}

export function showEvents(newEvents) {
  if (newEvents[0]?.id <= events.at(-1)?.id) events = []; // the history was lost in a crash
  const merged = events.concat(newEvents);
  const requests = merged.filter(event => event.kind === "request").slice(-maxEventsPerGroup);
  const others = merged.filter(event => event.kind !== "request").slice(-maxEventsPerGroup);
  events = requests.concat(others).sort((a, b) => a.id - b.id);

  renderList(getById("events"), "event", (requestsCheckbox.checked ? events : others).toReversed(), event => event.id, (parts, event) => {
    const time = new Date(event.time);
    parts.item.dataset.tone = tones[event.kind] ?? "plain";
    parts.time.title = time.toLocaleString();
    setText(parts.time, timeFormat.format(time));
    setText(parts.message, event.request_id ? `${event.message} (${event.request_id})` : event.message);
  });
}
