// Package handover tests what the real binary preserves when a generation ends: client connections
// across an upgrade, listeners across a crash, the supervisor's PID across a re-exec, and
// notifications to systemd. The tests read /proc, so they need Linux.
package handover
