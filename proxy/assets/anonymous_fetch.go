package assets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// fetchTimeout limits an anonymous fetch, including its time in the pool's queue.
const fetchTimeout = 10 * time.Second

var (
	errAssetMiss   = errors.New("the response is an asset miss")
	errNotAdmitted = errors.New("the store does not admit the copy")
)

// anonymousFetch is the socket.Task that requests an asset without credentials, and records the
// response.
//
// A separate request is needed because a response to a request with credentials is never recorded.
// Cache-Control: public is no proof that a response may be shared: servers such as Express also send
// it for files that require a login.
//
// The fetch holds an upstream.Lease, so drains, pauses and max_requests apply to it.
type anonymousFetch struct {
	fetcher  *fetcher
	store    *Store
	key      digest // see fetchHistory
	request  *Request
	expected contentSummary // the summary of the response that the client received
	waiter   socket.Waiter
	lease    upstream.Lease
	leaseErr error // the result of the attempt's first Acquire
	deadline time.Time
}

// start runs the fetch in the background. It requests the lease before the client gets its response. A
// drain that begins after that response therefore waits for the fetch.
func (f *anonymousFetch) start(now time.Time) {
	f.deadline = now.Add(fetchTimeout)
	upstream.BeginInternalRequest(&f.lease, f.request.Upstream, &f.waiter)
	f.leaseErr = f.lease.Acquire(now)
	f.waiter.Start(f)
}

// Run implements socket.Task.
func (f *anonymousFetch) Run() time.Time {
	defer context.AfterFunc(f.fetcher.ctx, f.waiter.Wake)()
	err := f.runAttempt()
	for errors.Is(err, errAssetMiss) {
		f.leaseErr = f.lease.Acquire(f.waiter.Now())
		err = f.runAttempt()
	}
	if err != nil {
		f.store.log.Debug("cannot fetch an asset without credentials", "error", err)
		f.store.fetchHistory.recordFailure(f.key, f.waiter.Now())
	}
	return time.Time{}
}

// OnFinish implements socket.Task.
func (f *anonymousFetch) OnFinish() {
	f.waiter.Stop()
	f.fetcher.finishFetch()
}

// runAttempt sends the request once. It returns errAssetMiss if the upstream lacks the asset and the
// fetch should be retried on another release of the application.
func (f *anonymousFetch) runAttempt() error {
	if err := f.waitForLease(); err != nil {
		return err
	}
	f.request.StartTime = f.waiter.Now() // decides which purges cover the copy
	// Drains and circuit breakers do not count this outcome.
	defer func() { f.lease.Release(f.waiter.Now(), upstream.Result{Outcome: upstream.NotUpstreamError}) }()

	head := &message.Request{Method: []byte(http.MethodGet), Target: f.request.UpstreamTarget, Version: message.HTTP11, Fields: f.request.Fields}
	head.Host = head.Fields.Get(message.Host)
	dialer := f.fetcher.newDialer(f.lease.Upstream().PoolConfig().Name, &f.waiter, f.waitForUpstream)
	// IsPrivate keeps clients' requests off this connection. A handover can move only the streams of
	// clients, so it could not move a connection that also carried this fetch.
	stream, err := dialer.Dial(f.lease.Upstream(), &upstreamconn.DialOptions{Request: head, Waiter: &f.waiter, IsIdempotent: true, IsPrivate: true})
	if err != nil {
		return err
	}
	defer closeStream(stream)
	f.lease.RecordConnection()
	stream.WriteHead(head)
	stream.End(nil)
	if err := f.retryWhileBlocked(stream.Flush); err != nil {
		return err
	}
	return f.readResponse(stream)
}

func closeStream(stream upstreamconn.Stream) {
	if idleConn, _ := stream.Finish(false); idleConn != nil {
		idleConn.Close()
	}
}

// waitForLease waits until the lease has an upstream. It calls Acquire before each wait, because a
// Wake call is lost if the task has not started yet.
func (f *anonymousFetch) waitForLease() error {
	if !errors.Is(f.leaseErr, upstream.ErrQueued) {
		return f.leaseErr
	}
	for {
		err := f.lease.Acquire(f.waiter.Now())
		if !errors.Is(err, upstream.ErrQueued) {
			return err
		}
		if err := f.waitForEvent(f.lease.WaitDeadline()); err != nil {
			f.lease.CancelWait()
			return err
		}
	}
}

// readResponse reads the response, and records it if the store needs it. It returns nil if the
// upstream refuses to serve the asset without credentials.
func (f *anonymousFetch) readResponse(stream upstreamconn.Stream) error {
	var response message.Response
	for response.Status < http.StatusOK && response.Upgrade == nil {
		if err := f.retryWhileBlocked(func() error { return stream.ReadHead(&response) }); err != nil {
			return err
		}
	}
	s, req := f.store, f.request
	switch {
	case IsMiss(&response):
		// The upstream that served the client has the asset. A miss from that upstream therefore means
		// that the asset requires credentials.
		//
		// A miss from any other upstream is retried on another release. The first attempt can go to
		// another upstream, for example if a standby served the client.
		if f.lease.Upstream() != req.Upstream && f.lease.Releases().ClaimOtherRelease() {
			return errAssetMiss
		}
		return nil
	case response.Status >= http.StatusInternalServerError, response.Status == http.StatusTooManyRequests:
		return fmt.Errorf("the upstream responded with status %d", response.Status)
	case response.Status != http.StatusOK, upstreamconn.IsCloseDelimited(stream),
		!f.expected.matches(summarizeContent(&response)), // the content depends on a header that the fetch omitted
		!s.canRetain(req, &response, parseCachePolicy(response.Fields)),
		s.hasCurrentCopy(req.computeResourceKey(), req, &response, &f.waiter):
		return nil
	}
	return f.recordBody(stream, &response)
}

func (f *anonymousFetch) recordBody(stream upstreamconn.Stream, response *message.Response) error {
	recorder := f.store.startRecorder(f.request.computeResourceKey(), f.request, response, f.waiter.Now())
	if recorder == nil {
		return errNotAdmitted
	}
	defer recorder.Close()
	recorder.Attach(stream, f.lease.Upstream().ListMembers())
	for recorder.entry != nil {
		err := f.retryWhileBlocked(func() error {
			_, err := recorder.Next()
			return err
		})
		if err != nil && err != io.EOF {
			return err
		}
	}
	return nil
}

// retryWhileBlocked calls operation until it returns something other than transport.ErrWouldBlock.
func (f *anonymousFetch) retryWhileBlocked(operation func() error) error {
	for {
		if err := f.checkDeadline(); err != nil {
			return err
		}
		if err := operation(); err != transport.ErrWouldBlock {
			f.waiter.Yield()
			return err
		}
		if err := f.waitForUpstream(); err != nil {
			return err
		}
	}
}

// waitForUpstream waits for the upstream's connection. The fetch ends at the deadline of any drain.
func (f *anonymousFetch) waitForUpstream() error {
	if drain := f.lease.DrainDeadline(); drain != nil {
		f.deadline = transport.Earliest(f.deadline, drain.AbortAt)
	}
	return f.waitForEvent(f.deadline)
}

// waitForEvent waits until the task is woken, or at most until wakeAt.
func (f *anonymousFetch) waitForEvent(wakeAt time.Time) error {
	if err := f.checkDeadline(); err != nil {
		return err
	}
	f.waiter.Wait(transport.Earliest(wakeAt, f.deadline))
	return nil
}

func (f *anonymousFetch) checkDeadline() error {
	if !f.waiter.Now().Before(f.deadline) {
		return context.DeadlineExceeded
	}
	return f.fetcher.ctx.Err()
}

// contentSummary holds the values from a response head that identify the response's content.
type contentSummary struct {
	length int64  // may be message.UnknownLength
	etag   string // without the prefix W/; may be empty
}

func summarizeContent(resp *message.Response) contentSummary {
	summary := contentSummary{resp.Length, string(bytes.TrimPrefix(resp.Fields.Get(message.ETag), []byte("W/")))}
	if resp.Status == http.StatusNotModified {
		summary.length = message.UnknownLength
	}
	return summary
}

// matches reports whether the two responses may have the same content. If both lengths are known, the
// ETags are ignored, because two servers can send different ETags for identical files.
func (c contentSummary) matches(other contentSummary) bool {
	if c.length != message.UnknownLength && other.length != message.UnknownLength {
		return c.length == other.length
	}
	return c.etag == "" || c.etag == other.etag
}
