package migration

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	// transferGCPercent is the value of GOGC during a transfer. The receiver's heap starts almost
	// empty. With the default GOGC of 100, a collection runs each time the heap doubles. Those
	// collections take about a fifth of the transfer's CPU time.
	transferGCPercent = 300
	// gcRestoreDelay is the time after the last batch at which GOGC is restored.
	gcRestoreDelay = 100 * time.Millisecond
)

// gcOverride makes garbage collection less frequent while batches are sent or received.
var gcOverride struct {
	mu           sync.Mutex
	restoreTimer *time.Timer // nil while GOGC has its configured value
}

// postponeGC raises GOGC until gcRestoreDelay after the last call. GOMEMLIMIT still applies.
func postponeGC() {
	o := &gcOverride
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.restoreTimer != nil {
		if o.restoreTimer.Stop() {
			o.restoreTimer.Reset(gcRestoreDelay)
		}
		return
	}
	configuredPercent := debug.SetGCPercent(transferGCPercent)
	if configuredPercent < 0 || configuredPercent > transferGCPercent { // a negative value means GOGC=off
		debug.SetGCPercent(configuredPercent)
	}
	o.restoreTimer = time.AfterFunc(gcRestoreDelay, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		debug.SetGCPercent(configuredPercent)
		o.restoreTimer = nil
	})
}
