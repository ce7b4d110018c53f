// Package control validates and commits drains, pauses and deploys, and detects
// when they are complete.
//
// It guarantees that:
//
//   - An operation is in the journal, on disk, before it takes effect or is acknowledged.
//   - A drain is complete only when every generation has applied it and reports no
//     request in flight. A generation is a worker process that may have requests.
//   - A generation that has not reported is assumed to have requests in flight. It is
//     killed [drain.KillGrace] after the drain's deadline.
//   - A deploy continues if its client disconnects. Each transition is one write of
//     the journal, so a crash never leaves a transition half applied.
//   - In a fleet, a drain also waits for every member. A member that does not report
//     cannot be killed, so the result lists it as unconfirmed.
//   - A server is reported safe to stop only if no pool uses it under any address.
//   - Deadlines use the monotonic clock, also after they have been serialized.
//   - Repeating a request is safe.
//
// The main types are:
//
//   - [Controller] validates requests and commits them to a store.
//   - store holds the desired state: journalStore in a standalone gateway, and
//     fleetStore, which replicates it through etcd, in a fleet.
//   - [Tracker] collects the generations' reports, completes drains and kills
//     unresponsive generations.
//   - progressReader computes the progress that the API reports.
//   - deployRunner advances deploys through their phases.
//   - expirer ends drains and pauses that have expired.
//
// Only the process that holds the journal's lock has an open Controller. The caller
// acquires that lock, and transports the messages between generations.
package control
