package proxy

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// With a hold.timeout of zero, a request fails at its first connect timeout.
func TestDial_InterruptionDoesNotFailRequest(t *testing.T) {
	const handshakeDelay = 200 * time.Millisecond
	for name, remainingTime := range map[string]time.Duration{
		"the first deadline passes during the handover":         -time.Second,
		"the first deadline passes during the second handshake": handshakeDelay / 2,
	} {
		t.Run(name, func(t *testing.T) {
			origin := httptest.NewUnstartedServer(http.HandlerFunc(echoLines))
			origin.Config.Protocols = newH2CProtocols()
			t.Cleanup(origin.Close)
			f := newHandoverFixtureFor(t, origin.Listener.Addr(), func(pool *config.Pool) {
				pool.ConnectTimeout, pool.Hold.Timeout, pool.Health = handoverTestTimeout, 0, nil
			})
			statuses := make(chan int, 1)
			go func() { statuses <- sendPOST(t, f.newClient(), f.listener.Addr()) }()
			unanswered, err := origin.Listener.Accept()
			expect.NoError(t, err)
			defer unanswered.Close()

			previous, transfers := f.startGeneration(), newTransferQueue()
			previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
			transfer := <-transfers
			group, fds := f.copyTransfer(transfer)
			state := group.Clients[0].Streams[0].Exchange
			expect.Equal(t, "the phase", state.Phase, handover.PhaseConnecting)
			expect.NotEqual(t, "FirstDialDeadline", state.Forwarding.FirstDialDeadline, 0)
			state.Forwarding.FirstDialDeadline = monotime.FromTime(time.Now().Add(remainingTime))
			expect.NoError(t, f.server.ImportGroup(group, fds))
			transfer.Commit()

			time.Sleep(handshakeDelay)
			origin.Start()
			expect.Equal(t, "the status", <-statuses, http.StatusOK)
		})
	}
}

// sendPOST returns the status of the response, or zero after an error.
func sendPOST(t *testing.T, client *http.Transport, addr net.Addr) int {
	ctx, cancel := context.WithTimeout(t.Context(), handoverTestTimeout)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr.String(), strings.NewReader("body")) // the URL is valid
	response, err := client.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}
