package socket

import (
	"errors"
)

// ringPoller is never created, because darwin has no io_uring.
type ringPoller struct {
	hasMoreCompletions bool
}

func newRingPoller(*poller) (*ringPoller, error) { return nil, errors.New("only Linux has io_uring") }

func (*ringPoller) poll(waitOptions) bool { return false }
func (*ringPoller) reserveEntries()       {}
func (*ringPoller) startReceive(*Conn)    {}
func (*ringPoller) cancelReceive(*Conn)   {}
func (*ringPoller) startSend(*Conn)       {}
