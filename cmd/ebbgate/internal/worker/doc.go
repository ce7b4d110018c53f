// Package worker runs one generation: a process that serves traffic with one binary
// and one config. The supervisor starts the first generation, and each generation
// starts its own successor through tableflip.
//
// The generation that holds the journal lock is the leader. Only the leader executes
// admin operations, such as drains. Every older generation is a follower: it
// connects to the leader, applies the leader's state, reports its requests in
// flight, and hands over its connections (package migration).
//
// The package guarantees:
//
//   - An upgrade refuses no connection. The successor inherits the listeners, and
//     its predecessor accepts until the successor does.
//   - An upgrade that fails before the successor serves changes nothing.
//   - Drains count a generation for as long as it is in the [statedir.Registry],
//     even if its supervisor has exited.
//   - An older generation never delays an upgrade. It delays a drain or a shutdown
//     by at most [drain.KillGrace] after the deadline.
//
// Start reading at [Run]. startup.go has the steps before the first request, and
// lifecycle.go has the state machine for upgrades and shutdown.
package worker
