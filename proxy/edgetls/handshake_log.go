package edgetls

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const failureLogInterval = time.Minute

// handshakeFailureLog throttles the logging of failed handshakes, so that a scanner cannot flood the
// log.
type handshakeFailureLog struct {
	log hclog.Logger

	mu              sync.Mutex
	lastLogTime     time.Time
	suppressedCount int
}

// LogHandshakeFailure logs one failure per failureLogInterval at info level, and the others at debug
// level.
func (l *Listener) LogHandshakeFailure(client netip.Addr, err error) {
	failureLog, level := &l.failureLog, hclog.Debug
	failureLog.mu.Lock()
	suppressedCount := failureLog.suppressedCount
	failureLog.suppressedCount++
	if time.Since(failureLog.lastLogTime) >= failureLogInterval {
		failureLog.lastLogTime, failureLog.suppressedCount, level = time.Now(), 0, hclog.Info
	}
	failureLog.mu.Unlock()
	if level >= failureLog.log.GetLevel() {
		// The error is truncated because it may quote the ClientHello.
		failureLog.log.Log(level, "TLS handshake failed", "client", client, "error", fmt.Sprintf("%.300v", err), "suppressed_count", suppressedCount)
	}
}
