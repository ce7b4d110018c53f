package ipc

import (
	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/upstream"
)

// LimitUsage reports how much of each limit an older generation has used. It covers the rate limits,
// the connection limit and max_requests.
type LimitUsage struct {
	GenerationName string               `json:"generation"`
	Clients        clientlimit.Report   `json:"clients,omitzero"`
	Slots          []upstream.SlotCount `json:"slots,omitempty"` // the max_requests slots in use; replaces the generation's previous list
}
