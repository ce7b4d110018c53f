package proxy

import (
	"errors"

	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/route"
)

// routeRequest selects the request's route on its listener and applies it.
func (x *exchange) routeRequest() *failure {
	match, err := x.peer.listener.routeTable.Match(x.request.Host, x.request.Target)
	switch {
	case errors.Is(err, route.ErrAmbiguous):
		return &failure{kindBadRequest, err}
	case err != nil:
		return &failure{kindNoRoute, err}
	}
	x.setRoute(&x.server.router.routes[match.Index])
	if len(match.AdditionalRoutes) > 0 {
		if isHandled, f := x.applyAdditionalRoutes(match.AdditionalRoutes); isHandled {
			return f
		}
	}
	return x.applyRoute(match.PrefixLength)
}

// applyAdditionalRoutes applies the access rules of the routes at indexes. These routes would match if
// the request's path were normalized differently, as an upstream might do. It reports whether one of
// them rejected the request or responded to it.
func (x *exchange) applyAdditionalRoutes(indexes []int) (isHandled bool, f *failure) {
	router, client := x.server.router, x.record.Client
	// This check comes first, so that a denied client does not consume a rate limit.
	if !x.route.ipFilter.Allows(client) || !router.allowsClient(indexes, client) {
		return true, failRouteDenied
	}
	combinedRoute := *x.route
	isCharged := map[*clientlimit.RateLimiter]bool{combinedRoute.rateLimiter: true} // applyRoute charges the primary route's limiter
	for _, index := range indexes {
		r := &router.routes[index]
		if r.IsBlocking() {
			x.setRoute(r)
			return true, x.applyRoute(0)
		}
		if !isCharged[r.rateLimiter] {
			isCharged[r.rateLimiter] = true
			if f := x.limits.checkRate(r.rateLimiter, client, x.waiter); f != nil {
				return true, f
			}
		}
		if r.maxBody > 0 && (combinedRoute.maxBody == 0 || r.maxBody < combinedRoute.maxBody) {
			combinedRoute.maxBody = r.maxBody
		}
	}
	x.setRoute(&combinedRoute)
	return false, nil
}

// applyRoute checks the limits of x.route. It then responds, or prepares the exchange for forwarding
// to the route's pool. The route's path matches the first prefixLength bytes of the target.
func (x *exchange) applyRoute(prefixLength int) *failure {
	r := x.route
	if f := x.limits.checkAll(r, &x.messages, x.peer, x.waiter); f != nil {
		return f
	}
	if r.StripPath {
		x.rewriter.StripPath(prefixLength)
	}
	switch isLastHop := x.rewriter.DecrementMaxForwards(); {
	case isLastHop:
		x.responder.sendLastHopResponse()
		return nil
	case r.Redirect != nil:
		x.responder.sendRedirect(r.Redirect.Status, expandLocation(&x.rewriter, r.Redirect.To))
		return nil
	case r.Respond != nil:
		return sendStaticResponse(x)
	}
	if r.requestRules != nil {
		x.rewriter.ApplyRequestRules(r.requestRules)
	}
	x.beginForwarding(r.pool)
	return nil
}
