// Converts the counters in successive status responses to rates.

const retentionSeconds = 300;
const minIntervalSeconds = 0.5; // a shorter interval would make the rates noisy

let points = [];
let previous;

const sumCounts = (counts, matches = () => true) =>
  Object.entries(counts ?? {}).reduce((total, [key, n]) => matches(key) ? total + n : total, 0);

const getCounters = (counts = {}) => ({
  requests: sumCounts(counts.statuses),
  errors: sumCounts(counts.statuses, code => code >= 500),
  retries: sumCounts(counts.retries),
  durationCount: sumCounts(counts.durations),
  durationSeconds: (counts.duration_sum_us ?? 0) / 1e6,
});

export function recordStatus(status) {
  const time = performance.now() / 1000;
  const seconds = time - previous?.time;
  if (seconds < minIntervalSeconds) return;
  if (previous) {
    const pools = new Map(Object.keys(status.traffic).map(name => [name, computePoolMetrics(name, status, seconds)]));
    points = points.filter(point => point.time > time - retentionSeconds);
    points.push({ time, pools, upgraded: status.generation !== previous.status.generation });
  }
  previous = { time, status };
}

function computePoolMetrics(name, status, seconds) {
  const before = getCounters(previous.status.traffic[name]);
  // A counter decreases only when the gateway restarts.
  const rates = Object.entries(getCounters(status.traffic[name])).map(([key, n]) => [key, Math.max(n - before[key], 0) / seconds]);
  const pool = status.pools.find(pool => pool.name === name);
  const inFlight = (pool?.upstreams ?? []).reduce((total, u) => total + u.in_flight, 0);
  return { ...Object.fromEntries(rates), inFlight, queued: pool?.held ?? 0 };
}

// getSeries returns the data points of the named pool, or of all pools combined if name is empty.
export function getSeries(name) {
  return points.map(({ time, upgraded, pools }) => {
    const selected = name ? [pools.get(name)] : [...pools.values()];
    const getTotal = key => selected.reduce((total, pool) => total + (pool?.[key] ?? 0), 0);
    return { time, upgraded, getTotal };
  });
}
