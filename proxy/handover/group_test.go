package handover

import (
	"testing"

	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestGroupValidate_ChecksCombinationsOfFields(t *testing.T) {
	failedHTTP2 := &http2.State{Err: new(http2.ErrorState)}
	for name, test := range map[string]struct {
		client        Client
		expectedError string
	}{
		"opening":               {client: Client{Opening: new(Opening)}},
		"lingering":             {client: Client{Linger: new(Linger)}},
		"lingering HTTP/2":      {client: Client{Linger: new(Linger), HTTP2: failedHTTP2}},
		"no protocol":           {Client{}, "exactly one of"},
		"two protocols":         {Client{HTTP1: new(http1.State), HTTP2: new(http2.State)}, "exactly one of"},
		"lingering open HTTP/2": {Client{Linger: new(Linger), HTTP2: new(http2.State)}, "exactly one of"},
		"opening with TLS":      {Client{Opening: new(Opening), TLS: new(tlsconn.State)}, "both Opening and TLS"},
		"TCP without exchange":  {Client{TCP: new(tcp.State)}, "no Exchange"},
		"HTTP/2 with exchange":  {Client{HTTP2: new(http2.State), Exchange: new(ExchangeState)}, "Exchange requires"},
		"HTTP/1 with streams":   {Client{HTTP1: new(http1.State), Streams: make([]Stream, 1)}, "Streams requires"},
		"invalid HTTP/1":        {Client{HTTP1: &http1.State{Left: -1}}, "invalid HTTP/1 state"},
	} {
		t.Run(name, func(t *testing.T) {
			if err := (&Group{Clients: []Client{test.client}}).Validate(); test.expectedError == "" {
				expect.NoError(t, err)
			} else {
				expect.ErrorContains(t, err, test.expectedError)
			}
		})
	}
	expect.ErrorContains(t, new(Group).Validate(), "no client connection")
}
