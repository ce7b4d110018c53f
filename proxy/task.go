package proxy

import "time"

// maxWait is the timeout that a task uses when it has no deadline and waits only for an event.
const maxWait = 24 * time.Hour

// taskDone is the value that a socket.Task returns when it has finished. A clientConn returns this
// value in order to be closed or handed over.
var taskDone time.Time
