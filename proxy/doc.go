// Package proxy is the data path. It accepts client connections, routes their
// requests and forwards them to upstreams.
//
// It guarantees that:
//
//   - A request that no upstream processed is sent to another upstream. One that
//     may have been processed is retried only if it is idempotent. Package retry
//     makes that decision.
//   - A truncated response never appears complete to the client.
//   - Buffered bytes are sent as soon as no more input is available.
//   - A small exchange costs four system calls and no allocation.
//
// A request passes through these functions:
//
//	listener.Run          accepts the connection
//	clientConn.open       PROXY protocol, connection limits, TLS, protocol selection
//	clientConn.serveHTTP1 reads the request head (or serveHTTP2, serveTCP)
//	exchange.serve        request ID, forwarding headers, routing, request limits
//	exchange.forward      acquires an upstream, runs an attempt, and retries
//	exchange.runRelay     copies the bodies
//	exchange.finish       flushes the response and logs the request
//
// One task serves both directions of an exchange, and an idle connection has no
// stack. No I/O call blocks. Before an exchange waits, it calls
// exchange.checkInterrupts, which applies drains and shutdowns.
package proxy
