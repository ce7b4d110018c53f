package http1

import (
	"bytes"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// maxConnectionOptions is the maximum number of fields that Connection may name. It bounds the work of finding
// those fields.
const maxConnectionOptions = 64

// hopHeaders is the connection and framing information in a head.
type hopHeaders struct {
	isPersistent     bool          // another message may follow this one
	keepAliveTimeout time.Duration // from Keep-Alive; -1 if none was given
	upgrade          []byte
	acceptsTrailers  bool // TE: trailers

	length     int64 // from Content-Length, or message.UnknownLength
	isChunked  bool
	framingErr error // set if Content-Length or Transfer-Encoding is invalid
}

// extract sets h from the hop-by-hop fields, and removes them. It sets h in place, which is cheaper
// than returning a copy.
func (h *hopHeaders) extract(fields *message.Fields, kinds message.Kinds, version message.Version) error {
	*h = hopHeaders{}
	h.isPersistent, h.keepAliveTimeout, h.length = version != message.HTTP10, -1, message.UnknownLength
	if kinds.Has(message.ContentLength) {
		h.length, h.framingErr = fields.NormalizeContentLength()
	}
	if kinds&message.HopByHop == 0 {
		return nil
	}
	if kinds.Has(message.TransferEncoding) {
		h.isChunked, h.framingErr = true, checkTransferCodings(*fields, kinds, version)
	}
	if kinds.Has(message.KeepAlive) {
		h.keepAliveTimeout = parseKeepAliveTimeout(fields.Get(message.KeepAlive))
	}
	if kinds.Has(message.TE) {
		for coding := range message.SplitList(fields.Get(message.TE)) {
			h.acceptsTrailers = h.acceptsTrailers || message.EqualFold(coding, "trailers")
		}
	}
	err := h.parseConnectionOptions(*fields)
	fields.Remove(message.HopByHop)
	return err
}

// parseConnectionOptions applies the Connection fields (RFC 9110 §7.6.1, RFC 9112 §9.3).
func (h *hopHeaders) parseConnectionOptions(fields message.Fields) error {
	hasClose, optionCount := false, 0
	for i := range fields {
		if fields[i].Kind != message.Connection {
			continue
		}
		if string(fields[i].Value) == "keep-alive" { // fast path for the most common value
			h.isPersistent = true
			continue
		}
		for option := range message.SplitList(fields[i].Value) {
			switch {
			case message.EqualFold(option, "keep-alive"):
				h.isPersistent = true
			case message.EqualFold(option, "close"):
				hasClose = true
			case optionCount == maxConnectionOptions:
				return errTooManyConnectionOptions
			case message.EqualFold(option, "upgrade"):
				optionCount++
				h.upgrade = fields.Get(message.Upgrade)
			default:
				optionCount++
				markHopByHop(fields, option)
			}
		}
	}
	h.isPersistent = h.isPersistent && !hasClose
	return nil
}

// markHopByHop marks the fields called name for removal with the other hop-by-hop fields.
//
// A Connection header cannot remove these fields:
//
//   - Host and Content-Length, which determine routing and framing.
//   - Drain headers, which are addressed to this gateway.
//   - Forwarding headers. A proxy in front of the gateway may forward its client's Connection
//     header. The client could then hide its address by naming X-Forwarded-For there.
func markHopByHop(fields message.Fields, name []byte) {
	const protected = 1<<message.Host | 1<<message.ContentLength | message.DrainHeaders | message.ForwardingHeaders
	for i := range fields {
		if f := &fields[i]; !protected.Has(f.Kind) && message.EqualFold(f.Name, name) {
			f.Kind = message.ProxyConnection
		}
	}
}

// checkTransferCodings validates a message that has Transfer-Encoding (RFC 9112 §6.1). The only coding
// must be chunked. The message must not be HTTP/1.0, and must not have Content-Length.
func checkTransferCodings(fields message.Fields, kinds message.Kinds, version message.Version) error {
	var codingCount, chunkedCount int
	var isChunkedLast bool
	for i := range fields {
		if fields[i].Kind != message.TransferEncoding {
			continue
		}
		isChunkedLast = false
		for coding := range message.SplitList(fields[i].Value) {
			codingCount++
			if isChunkedLast = message.EqualFold(coding, "chunked"); isChunkedLast {
				chunkedCount++
			}
		}
	}
	switch {
	case version == message.HTTP10:
		return errTransferEncodingInHTTP10
	case kinds.Has(message.ContentLength):
		return errConflictingFraming
	case chunkedCount != 1 || !isChunkedLast:
		return errNotChunked
	case codingCount > 1:
		return errUnsupportedTransferCoding
	default:
		return nil
	}
}

func parseKeepAliveTimeout(keepAlive []byte) time.Duration {
	for parameter := range message.SplitList(keepAlive) {
		name, value, _ := bytes.Cut(parameter, []byte("="))
		if seconds, ok := message.ParseDecimal(bytes.Trim(value, ` "`)); ok && message.EqualFold(message.TrimSpace(name), "timeout") {
			return time.Duration(min(seconds, 1<<20)) * time.Second
		}
	}
	return -1
}

// appendUpgrade appends the fields that offer or confirm a protocol upgrade.
func appendUpgrade(b, protocols []byte) []byte {
	b = append(b, "Connection: Upgrade\r\nUpgrade: "...)
	return append(append(b, protocols...), "\r\n"...)
}
