package drain

import "time"

// EventKind is the category of an Event.
type EventKind string

// The kinds of event.
const (
	OrderEvent    EventKind = "order"    // an operation started, completed or was canceled
	UpstreamEvent EventKind = "upstream" // an upstream changed its state
	RequestEvent  EventKind = "request"  // a request failed
	ProcessEvent  EventKind = "process"  // a process was upgraded, stopped or killed
)

// An Event is an entry in the gateway's history.
type Event struct {
	ID      uint64    `json:"id"` // increases by one, also across upgrades
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Message string    `json:"message"`
	Request string    `json:"request_id,omitempty"`
}

// EventFilter selects events. The zero value selects all.
type EventFilter struct {
	After   uint64 // selects the events with a higher ID
	Since   time.Time
	Request string // selects the events with this request ID
}
