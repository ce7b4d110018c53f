package http1

import (
	"bytes"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// parseRequest parses the head at the start of b. It returns the size of the head, and whether the
// client requests a persistent connection. After an error, req holds the parts that were parsed, for
// the access log.
func parseRequest(b []byte, req *message.Request) (size int, isPersistent bool, err error) {
	req.Reset()
	parser := sectionParser{rest: b, endings: crlf | bareLF}
	line, err := parser.readLine()
	if err != nil {
		return 0, false, err
	}
	if err := parseRequestLine(line, req); err != nil {
		return 0, false, err
	}
	kinds, err := parser.readFields(&req.Fields)
	if err != nil {
		return 0, false, err
	}
	var hop hopHeaders
	if err := hop.extract(&req.Fields, kinds, req.Version); err != nil {
		return 0, false, err
	}
	if err := resolveHost(req); err != nil {
		return 0, false, err
	}
	if hop.framingErr != nil {
		return 0, false, hop.framingErr
	}
	if req.Length = max(hop.length, 0); hop.isChunked {
		req.Length = message.UnknownLength
	}
	if req.Version == message.HTTP10 {
		// HTTP/1.0 has no interim responses, so Upgrade and Expect are ignored (RFC 9110 §7.8,
		// §10.1.1).
		req.Fields.Remove(1 << message.Expect)
	} else {
		req.AcceptsTrailers = hop.acceptsTrailers
		if req.Length == 0 && isTunnelAllowed(hop.upgrade) {
			req.Upgrade = hop.upgrade
		}
	}
	return len(b) - len(parser.rest), hop.isPersistent, nil
}

func parseRequestLine(line []byte, req *message.Request) (err error) {
	method := line[:message.ScanToken(line)]
	targetEnd := len(line) - len(" HTTP/1.1")
	if len(method) == 0 || len(method)+1 >= targetEnd || line[len(method)] != ' ' || line[targetEnd] != ' ' {
		return errMalformedRequestLine
	}
	req.Method, req.Target = method, line[len(method)+1:targetEnd]
	req.Version, err = parseVersion(line[targetEnd+1:], errMalformedRequestLine)
	return err
}

// parseVersion parses the HTTP version in the first eight bytes of b. Versions 1.2 to 1.9 are treated
// as 1.1 (RFC 9110 §2.5).
func parseVersion(b []byte, malformedErr error) (message.Version, error) {
	switch {
	case string(b[:5]) != "HTTP/" || b[5]-'0' > 9 || b[6] != '.' || b[7]-'0' > 9:
		return "", malformedErr
	case b[5] != '1':
		return "", errUnsupportedVersion
	case b[7] == '0':
		return message.HTTP10, nil
	default:
		return message.HTTP11, nil
	}
}

// resolveHost validates and sets req.Host, and converts the target to origin form (RFC 9112 §3.2).
func resolveHost(req *message.Request) error {
	var host *message.Field
	for i := range req.Fields {
		if f := &req.Fields[i]; f.Kind == message.Host {
			if host != nil || !message.IsValidHost(f.Value) {
				return message.ErrInvalidHost
			}
			host, req.Host = f, f.Value
		}
	}
	switch {
	case host == nil && req.Version != message.HTTP10:
		return message.ErrInvalidHost
	case string(req.Method) == "CONNECT":
		return message.ErrConnectUnsupported
	case req.Target[0] != '/' && req.Target[0] != '*':
		if err := splitAbsoluteTarget(req); err != nil {
			return err
		}
		if host != nil {
			host.Value = req.Host
		} else {
			req.Fields.Add(message.Host, req.Host)
		}
	}
	if !message.IsValidTarget(req.Method, req.Target) {
		return message.ErrMalformedTarget
	}
	return nil
}

// splitAbsoluteTarget splits a target such as http://host/path into req.Host and req.Target.
func splitAbsoluteTarget(req *message.Request) error {
	scheme, rest, _ := bytes.Cut(req.Target, []byte("://"))
	end := bytes.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	if !message.EqualFold(scheme, "http") && !message.EqualFold(scheme, "https") || !message.IsValidHost(rest[:end]) {
		return message.ErrMalformedTarget
	}
	switch req.Host, req.Target = rest[:end], rest[end:]; {
	case len(req.Target) == 0 && string(req.Method) == "OPTIONS":
		req.Target = []byte("*") // RFC 9112 §3.2.4
	case len(req.Target) == 0 || req.Target[0] == '?':
		req.Target = append([]byte("/"), req.Target...)
	}
	return nil
}

// isTunnelAllowed reports whether an Upgrade value can be forwarded. It is false if the value offers
// HTTP or TLS, because requests inside that tunnel would bypass routing. RFC 9110 §7.8 allows a server
// to ignore Upgrade.
func isTunnelAllowed(protocols []byte) bool {
	hasOffer := false
	for protocol := range message.SplitList(protocols) {
		name := getProtocolName(protocol)
		if message.EqualFold(name, "h2c") || message.EqualFold(name, "h2") || message.EqualFold(name, "HTTP") || message.EqualFold(name, "TLS") {
			return false
		}
		hasOffer = true
	}
	return hasOffer
}

func getProtocolName(protocol []byte) []byte { return protocol[:message.ScanToken(protocol)] }

// selectRequestFraming returns the framing with which the body of req is sent upstream. An HTTP/2
// request can declare both a length and trailers. In HTTP/1, trailers require a chunked body.
func selectRequestFraming(req *message.Request) framing {
	if req.Length > 0 && req.Version == message.HTTP2 && req.Fields.Find(message.Trailer) != nil {
		return framingChunked
	}
	return selectFraming(req.Length, framingChunked)
}

func appendRequest(b []byte, req *message.Request) []byte {
	b = append(append(b, req.Method...), ' ')
	b = append(append(b, req.Target...), " HTTP/1.1\r\n"...)
	if selectRequestFraming(req) == framingLength {
		b = appendFields(b, req.Fields)
	} else {
		b = appendFields(b, req.Fields.Without(func(f message.Field) bool { return f.Kind == message.ContentLength }))
		b = append(b, chunkedField...)
	}
	if req.Upgrade != nil {
		b = appendUpgrade(b, req.Upgrade)
	} else if req.AcceptsTrailers {
		b = append(b, "Connection: TE\r\nTE: trailers\r\n"...)
	}
	return append(b, "\r\n"...)
}
