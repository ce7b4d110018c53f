// Renders the gateway's summary, notices, generations and fleet members.

import { getById, renderList, setText } from "./dom.js";
import { formatCount, formatDuration, getSecondsBetween, getTone, joinParts } from "./format.js";

const expiryWarningSeconds = 7 * 86400;

const formatIO = io => io && `${io.backend} (${io.reason})`;

export function showGateway(status) {
  setText(getById("summary"), joinParts(status.addresses.listeners.join(", "), `version ${status.version}`));
  renderList(getById("notices"), "notice", [...listNotices(status)], ([text]) => text, (parts, [text, tone]) => setText(parts.text, text, tone));
  renderList(getById("generations"), "generation", status.generations.toReversed(), g => g.pid, (parts, g) => {
    setText(parts.name, g.generation);
    setText(parts.state, g.state, getTone(g.state));
    setText(parts.detail, joinParts(
      `pid ${g.pid}`,
      g.version !== status.version && g.version,
      formatIO(g.io),
      g.started && `up ${formatDuration(getSecondsBetween(g.started, status.now))}`,
      formatCount(g.connections, "connection"), formatCount(g.requests, "request"), formatCount(g.tunnels, "tunnel"),
      ...(g.remaining ?? []).map(r => `${formatCount(r.connections, "connection")} remaining: ${r.description}`),
    ));
  });
  showFleet(status.fleet);
}

function showFleet(fleet) {
  getById("fleet").hidden = !fleet?.members.length;
  if (!fleet) return;
  setText(getById("fleet-title"), `Fleet ${fleet.name}`);
  renderList(getById("members"), "generation", fleet.members, m => m.name, (parts, m) => {
    setText(parts.name, m.name);
    setText(parts.state, m.state, getTone(m.state));
    setText(parts.detail, joinParts(
      m.name === fleet.member && "this gateway", m.version, `generation ${m.generation}`, formatIO(m.io),
      m.in_flight > 0 && formatCount(m.in_flight, "pending request"),
    ));
  });
}

function* listNotices(status) {
  if (status.stopping) yield ["The gateway is stopping.", "warn"];
  if (status.fleet?.error) yield [`The fleet is unreachable: ${status.fleet.error}`, "bad"];
  if (status.failed_upgrade) yield [`The last upgrade failed: ${status.failed_upgrade.reason}`, "bad"];
  for (const file of [status.binary, status.config]) {
    if (file?.changed) yield [`${file.path} has changed on disk. An upgrade would apply it.`, "accent"];
  }
  for (const { names, expires } of status.certificates ?? []) {
    const secondsLeft = getSecondsBetween(status.now, expires);
    if (!expires) yield [`There is no certificate for ${names[0]} yet.`, "warn"];
    else if (secondsLeft < 0) yield [`The certificate for ${names[0]} has expired.`, "bad"];
    else if (secondsLeft < expiryWarningSeconds) yield [`The certificate for ${names[0]} expires in ${formatDuration(secondsLeft)}.`, "warn"];
  }
}
