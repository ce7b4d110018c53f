package handover

// A Reason says why a client connection is still in a retired generation. The values appear in the
// admin API.
type Reason string

// The reasons that depend on the connection. Package proxy reports them.
const (
	ReasonMoving           Reason = "moving" // the connection can move, and has not moved yet
	ReasonFIPSMode         Reason = "fips_mode"
	ReasonUnknownTLSKeys   Reason = "unknown_tls_keys"
	ReasonTLSHandshake     Reason = "tls_handshake"
	ReasonRejectedByConfig Reason = "rejected_by_config"
	ReasonRefused          Reason = "refused_transfer"
)

// The reasons that depend on the processes.
const (
	ReasonAdminRequest Reason = "admin_request" // counts connections to the admin API and the monitor
	ReasonOtherFormat  Reason = "other_format"
	ReasonNoReceiver   Reason = "no_receiver"
	ReasonOldVersion   Reason = "old_version" // the generation exports format 1, and reports no reasons
)

var reasonDescriptions = map[Reason]string{
	ReasonMoving:           "the handover is in progress",
	ReasonFIPSMode:         "TLS keys cannot be exported in FIPS mode",
	ReasonUnknownTLSKeys:   "ebbgate cannot get the TLS keys from this version of Go's TLS library",
	ReasonTLSHandshake:     "the TLS handshake has not finished",
	ReasonRejectedByConfig: "the new config rejects the listener or the client",
	ReasonRefused:          "the serving generation refused the transfer (the log gives the cause)",
	ReasonOtherFormat:      "the serving generation cannot read this generation's handover format",
	ReasonNoReceiver:       "no serving generation is accepting transfers",
	ReasonAdminRequest:     "a request to the admin API or to monitor.address is in progress",
	ReasonOldVersion: "its ebbgate version cannot move HTTP/2, TLS 1.2, unfinished requests, compressed responses, " +
		"or streams from TLS or HTTP/2 upstreams",
}

// Describe returns an explanation of r for an operator.
func (r Reason) Describe() string { return reasonDescriptions[r] }
