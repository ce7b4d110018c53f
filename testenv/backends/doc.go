// Package backends tests the back ends for socket I/O with real processes: how one is selected, upgrades
// between them, and the resources that each may use.
package backends
