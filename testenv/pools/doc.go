// Package pools tests health checks, the dispatch of queued requests, and the
// pools of older generations, with real processes.
package pools
