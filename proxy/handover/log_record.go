package handover

import (
	"bytes"
	"errors"
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// LogRecord holds the fields of an accesslog.Record that are set before an exchange ends.
type LogRecord struct {
	Start     monotime.Instant
	QueueTime time.Duration

	ID        []byte
	TraceID   []byte
	Client    netip.Addr
	Method    []byte
	Host      []byte
	Target    []byte
	Protocol  string
	Referer   []byte
	UserAgent []byte

	Status   int
	BytesIn  int64
	BytesOut int64

	Pool        string
	Attempts    []LogAttempt
	AssetSource uint8 // an accesslog.AssetSource
}

// LogAttempt is an attempt that has ended.
type LogAttempt struct {
	Upstream string
	Verdict  string
	Cause    string // empty if the attempt succeeded
}

// NewLogRecord returns a copy of r that shares no memory with it.
func NewLogRecord(r *accesslog.Record) LogRecord {
	s := LogRecord{
		Start: monotime.FromTime(r.Start), QueueTime: r.QueueTime, ID: bytes.Clone(r.ID), TraceID: bytes.Clone(r.TraceID), Client: r.Client,
		Method: bytes.Clone(r.Method), Host: bytes.Clone(r.Host), Target: bytes.Clone(r.Target), Protocol: r.Protocol,
		Referer: bytes.Clone(r.Referer), UserAgent: bytes.Clone(r.UserAgent),
		Status: r.Status, BytesIn: r.BytesIn, BytesOut: r.BytesOut, Pool: r.Pool, AssetSource: uint8(r.AssetSource),
	}
	for _, a := range r.Attempts {
		attempt := LogAttempt{Upstream: a.Upstream, Verdict: string(a.Verdict)}
		if a.Cause != nil {
			attempt.Cause = a.Cause.Error()
		}
		s.Attempts = append(s.Attempts, attempt)
	}
	return s
}

// ToRecord is the inverse of NewLogRecord. The result shares the byte slices of s.
func (s *LogRecord) ToRecord() accesslog.Record {
	now := time.Now() // gives Start a current wall-clock reading, even if the system time has changed
	r := accesslog.Record{
		Start: now.Add(s.Start.ToTime().Sub(now)), QueueTime: s.QueueTime, ID: s.ID, TraceID: s.TraceID, Client: s.Client,
		Method: s.Method, Host: s.Host, Target: s.Target, Protocol: s.Protocol, Referer: s.Referer, UserAgent: s.UserAgent,
		Status: s.Status, BytesIn: s.BytesIn, BytesOut: s.BytesOut, Pool: s.Pool, AssetSource: accesslog.AssetSource(s.AssetSource),
	}
	for _, a := range s.Attempts {
		attempt := accesslog.Attempt{Upstream: a.Upstream, Verdict: accesslog.Verdict(a.Verdict)}
		if a.Cause != "" {
			attempt.Cause = errors.New(a.Cause)
		}
		r.Attempts = append(r.Attempts, attempt)
	}
	return r
}
