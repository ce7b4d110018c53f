package message

// The method lists in IsSafe and IsIdempotent follow IANA's HTTP Method Registry. They omit PRI, which
// appears only in the HTTP/2 preface.

// IsSafe reports whether the method is read-only (RFC 9110 §9.2.1).
func (r *Request) IsSafe() bool {
	switch string(r.Method) {
	case "GET", "HEAD", "OPTIONS", "PROPFIND", "QUERY", "REPORT", "SEARCH", "TRACE":
		return true
	default:
		return false
	}
}

// IsIdempotent reports whether running the request twice has the effect of
// running it once (RFC 9110 §9.2.2).
func (r *Request) IsIdempotent() bool {
	switch string(r.Method) {
	case "ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "DELETE", "LABEL", "LINK", "MERGE",
		"MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF", "MKWORKSPACE", "MOVE", "ORDERPATCH", "PROPPATCH", "PUT",
		"REBIND", "UNBIND", "UNCHECKOUT", "UNLINK", "UNLOCK", "UPDATE", "UPDATEREDIRECTREF", "VERSION-CONTROL":
		return true
	default:
		return r.IsSafe()
	}
}
