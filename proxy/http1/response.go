package http1

import (
	"github.com/ebbgate/ebbgate/proxy/message"
)

// parseResponse parses the head at the start of b as the response to req. It sets resp and hop, and
// returns the size of the head.
func parseResponse(b []byte, req *message.Request, resp *message.Response, hop *hopHeaders) (size int, err error) {
	resp.Reset()
	parser := sectionParser{rest: b, endings: crlf | bareLF, isLenient: true}
	line, err := parser.readLine()
	if err != nil {
		return 0, err
	}
	version, err := parseStatusLine(line, resp)
	if err != nil {
		return 0, err
	}
	kinds, err := parser.readFields(&resp.Fields)
	if err != nil {
		return 0, err
	}
	if err := hop.extract(&resp.Fields, kinds, version); err != nil {
		return 0, err
	}
	return len(b) - len(parser.rest), setResponseFraming(req, resp, hop)
}

func parseStatusLine(line []byte, resp *message.Response) (message.Version, error) {
	const codeStart, codeEnd = len("HTTP/1.1 "), len("HTTP/1.1 200")
	if len(line) < codeEnd || line[codeStart-1] != ' ' || len(line) > codeEnd && line[codeEnd] != ' ' {
		return "", errMalformedStatusLine
	}
	status, ok := message.ParseDecimal(line[codeStart:codeEnd])
	if !ok || status < 100 {
		return "", errMalformedStatusLine
	}
	resp.Status, resp.Reason = int(status), line[min(codeEnd+1, len(line)):]
	return parseVersion(line, errMalformedStatusLine)
}

// setResponseFraming sets the Length and Upgrade of resp (RFC 9112 §6.3).
func setResponseFraming(req *message.Request, resp *message.Response, hop *hopHeaders) error {
	switch {
	case resp.Status == 101:
		if !isUpgradeOffered(req.Upgrade, hop.upgrade) {
			return errUnrequestedUpgrade
		}
		resp.Upgrade, resp.Length = hop.upgrade, message.UnknownLength
		resp.Fields.Remove(1 << message.ContentLength)
	case resp.Status < 200 || resp.Status == 204:
		resp.Fields.Remove(1 << message.ContentLength) // RFC 9110 §8.6
	case resp.Status == 304 || string(req.Method) == "HEAD":
		if hop.framingErr != nil {
			resp.Fields.Remove(1 << message.ContentLength)
		}
	case hop.framingErr != nil:
		return hop.framingErr
	default:
		resp.Length = hop.length
	}
	return nil
}

// isUpgradeOffered reports whether the server chose a protocol that the client offered.
func isUpgradeOffered(offers, chosen []byte) bool {
	for offer := range message.SplitList(offers) {
		if message.EqualFold(getProtocolName(offer), getProtocolName(chosen)) {
			return isTunnelAllowed(chosen)
		}
	}
	return false
}

// statusLinePrefix starts every response head that is sent.
const statusLinePrefix = "HTTP/1.1 "

// appendResponse appends the status line and the end-to-end fields. It omits statusLinePrefix, which
// ServerConn.ProbePeer may have partly sent.
func appendResponse(b []byte, resp *message.Response) []byte {
	status := uint(resp.Status)
	b = append(b, byte('0'+status/100), byte('0'+status/10%10), byte('0'+status%10), ' ')
	b = append(append(b, resp.Reason...), "\r\n"...)
	return appendFields(b, resp.Fields)
}
