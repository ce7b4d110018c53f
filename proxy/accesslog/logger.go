// Package accesslog defines the record of a finished request, and writes it as one line of logfmt or
// JSON.
//
// Logging never blocks; see package logsink. Bytes from a client are escaped, so they cannot end a
// line, forge a field or send control sequences to a terminal.
package accesslog

import (
	"fmt"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/logsink"
)

// Logger writes one line for each request. A nil Logger is disabled, and its methods do nothing.
type Logger struct {
	sink   *logsink.Sink
	encode func(*encoder, *Record)
}

// Open returns the access log configured in cfg, or nil if it is disabled. Dropped lines are reported
// to log.
func Open(cfg config.Log, log hclog.Logger) (*Logger, error) {
	logger := &Logger{encode: (*encoder).encodeText}
	if cfg.Format == config.JSON {
		logger.encode = (*encoder).encodeJSON
	}
	switch cfg.Access {
	case "":
		return nil, nil
	case config.Stdout:
		logger.sink = logsink.New(os.Stdout)
	default:
		var err error
		if logger.sink, err = logsink.OpenFile(cfg.Access); err != nil {
			return nil, fmt.Errorf("log.access: %w", err)
		}
	}
	logger.sink.SetDropLogger(log.With("log", "access"))
	return logger, nil
}

var encoderPool = sync.Pool{New: func() any { return new(encoder) }}

// Log queues the line for r in the given scheduler's buffer, and does not retain r. It never blocks. Log
// itself does not allocate, but the Error method of a Cause in r may.
func (l *Logger) Log(schedulerIndex int, r *Record) {
	if l == nil {
		return
	}
	e := encoderPool.Get().(*encoder)
	l.encode(e, r)
	l.sink.Queue(schedulerIndex, e.line)
	encoderPool.Put(e)
}

// Reopen opens the log file again after rotation; see [logsink.Sink.Reopen].
func (l *Logger) Reopen() error {
	if l == nil {
		return nil
	}
	return l.sink.Reopen()
}

// Close writes the queued lines; see [logsink.Sink.Close].
func (l *Logger) Close() error {
	if l == nil {
		return nil
	}
	return l.sink.Close()
}
