package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/ebbgate/ebbgate/drain"
)

type peerKey struct{}

// WithPeer is the ConnContext function for the API's [http.Server]. For a Unix socket connection, it
// stores the peer's uid and pid in the context, for the audit log.
func WithPeer(ctx context.Context, conn net.Conn) context.Context {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return ctx
	}
	sender := "an unknown local process"
	if raw, err := unixConn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // fails only if the connection is closed
			if uid, pid, err := getPeerCredentials(int(fd)); err == nil {
				sender = fmt.Sprintf("uid %d, pid %d", uid, pid)
			}
		})
	}
	return context.WithValue(ctx, peerKey{}, sender)
}

// logAudit logs the request r, its sender and its result err.
func (h handler) logAudit(r *http.Request, err error) {
	if errors.Is(err, drain.ErrSuperseded) {
		return // the client retries at the serving generation, which logs it
	}
	sender, isUnixSocket := r.Context().Value(peerKey{}).(string)
	if !isUnixSocket {
		sender = r.RemoteAddr
	}
	outcome := "accepted"
	if err != nil {
		outcome = "failed: " + err.Error()
	}
	target, _ := url.QueryUnescape(r.URL.RequestURI()) // cannot fail: the path and the query were already parsed
	h.gateway.Controller().LogAudit(sender, r.Method+" "+target, outcome)
}
