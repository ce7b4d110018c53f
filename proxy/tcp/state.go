package tcp

// State is the exported state of one end of a tunnel, from which another process
// continues. It has no unread input, because Next consumes everything that it reads.
//
// It is part of the handover format. gob encodes the field names, so they must not change.
type State struct {
	Unsent  []byte // output that was queued and not yet sent
	Closing bool   // CloseWrite must follow Unsent
	Ends    int    // the number of directions that have ended with a FIN

	IsUnopened bool // the upstream has not accepted the connection yet
	SentBytes  int64
}
