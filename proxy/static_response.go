package proxy

import (
	"io"
	"net/http"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// This file handles routes with a redirect or respond action.

// expandLocation returns the Location of a redirect. It collapses leading slashes, because a browser
// would treat a client-supplied path such as //example.com as another host.
func expandLocation(rewriter *rewrite.Rewriter, template config.Template) []byte {
	location := rewriter.ExpandTemplate(template)
	for len(location) > 1 && location[0] == '/' && location[1] == '/' {
		location = location[1:]
	}
	return location
}

// sendStaticResponse sends the response of a route with a respond action.
func sendStaticResponse(x *exchange) *failure {
	cfg := x.route.Respond
	// After a 2xx the connection stays open, so the body must be read to reach the next request.
	if cfg.Status < http.StatusMultipleChoices && x.request.Length != 0 {
		if x.phase != phaseDiscardingBody {
			beginDiscardingBody(x)
		}
		if f := discardRequestBody(x); f != nil {
			return f
		}
	}
	x.responder.sendPage(cfg.Status, cfg.ContentType, cfg.Body)
	return nil
}

func beginDiscardingBody(x *exchange) {
	x.enterPhase(phaseDiscardingBody)
	x.limits.limitBody(x.client, x.request.Length, x.route.maxBody)
	if message.EqualFold(x.request.Fields.Get(message.Expect), "100-continue") {
		x.responder.sendContinue()
	}
}

func discardRequestBody(x *exchange) *failure {
	if x.responder.hasSentContinue {
		if f := x.flushClient(); f != nil {
			return f
		}
	}
	var body message.Source = x.client
	if x.limits.body.Source != nil {
		body = &x.limits.body
	}
	for budget := relay.YieldBudget; ; {
		chunk, err := body.Next()
		switch {
		case err == io.EOF:
			return nil
		case err == nil:
			x.record.BytesIn += int64(len(chunk))
			if budget -= len(chunk) + relay.ChunkCost; budget > 0 {
				continue
			}
			budget = relay.YieldBudget
			x.waiter.Yield()
		case err != transport.ErrWouldBlock:
			return newRequestFailure(err)
		}
		if f := x.waitForClient(failClientReadStall); f != nil {
			return f
		}
	}
}
