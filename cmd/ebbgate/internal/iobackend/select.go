// Package iobackend applies the config key "io" to a generation, and explains the result. A seccomp
// filter that kills the caller of an io_uring system call cannot kill the generation, because a child
// process tests the filter first.
package iobackend

import (
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// ProbeCommand is the hidden command that calls [RunProbe].
const ProbeCommand = "probe-seccomp"

// Select sets the back end of this process. It must be called before the first socket or task is
// created.
func Select(setting config.IO, log hclog.Logger) (drain.IOStatus, error) {
	selection, err := selectBackend(socket.Backend(setting))
	status := drain.IOStatus{Backend: string(selection.Backend)}
	switch {
	case err != nil:
		return status, fmt.Errorf(`io: %s is unavailable: %w; set "io: auto" to use an available back end`, setting, addCause(err))
	case selection.FallbackErr != nil:
		cause := addCause(selection.FallbackErr)
		log.Info("using epoll, because io_uring is unavailable", "cause", cause)
		status.Reason = fmt.Sprintf("io_uring is unavailable: %v", cause)
	case setting == config.IOAuto:
		status.Reason = "selected automatically"
	default:
		status.Reason = "configured"
	}
	return status, nil
}

// selectBackend is [socket.SelectBackend], but makes no io_uring system call that could be fatal.
func selectBackend(requested socket.Backend) (socket.Selection, error) {
	if requested == socket.Epoll {
		return socket.SelectBackend(requested)
	}
	switch filterErr := checkSeccompFilter(); {
	case filterErr == nil:
		return socket.SelectBackend(requested)
	case requested == socket.IOUring:
		return socket.Selection{}, filterErr
	default:
		selection, err := socket.SelectBackend(socket.Epoll)
		selection.FallbackErr = filterErr
		return selection, err
	}
}
