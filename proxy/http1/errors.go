// Package http1 implements HTTP/1.1 (RFC 9112) for client and upstream connections.
//
// It rejects a message if two parsers could disagree on where the message ends, and it always
// re-encodes a chunked body. Everything that is unambiguous is forwarded byte for byte.
//
// The parsers do no I/O. They take bytes and return a result, an error or errIncomplete. ServerConn
// and ClientConn run them on a non-blocking transport.
package http1

import (
	"fmt"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// errIncomplete means that the parser needs more input.
var errIncomplete incompleteError

// incompleteError is a separate type so that comparing an error with errIncomplete needs no call.
type incompleteError struct{}

func (incompleteError) Error() string { return "incomplete" }

var (
	errMalformedRequestLine      = message.NewMalformedError("malformed request line")
	errMalformedStatusLine       = message.NewMalformedError("malformed status line")
	errInvalidLineEnding         = message.NewMalformedError("lines do not all end in CRLF")
	errFoldedFieldLine           = message.NewMalformedError("field line starts with white space")
	errConflictingFraming        = message.NewMalformedError("both Content-Length and Transfer-Encoding")
	errNotChunked                = message.NewMalformedError("Transfer-Encoding does not end in a single chunked")
	errTransferEncodingInHTTP10  = message.NewMalformedError("Transfer-Encoding in HTTP/1.0")
	errMalformedChunkSize        = message.NewMalformedError("malformed chunk size line")
	errMissingChunkCRLF          = message.NewMalformedError("chunk data of the declared size is not followed by CRLF")
	errTooManyConnectionOptions  = message.NewMalformedError(fmt.Sprintf("Connection names more than %d fields", maxConnectionOptions))
	errUnrequestedUpgrade        = message.NewMalformedError("101 response with an Upgrade protocol that the request did not offer")
	errUnsupportedTransferCoding = &message.Error{Status: 501, Text: "transfer coding other than chunked"}
	errUnsupportedVersion        = &message.Error{Status: 505, Text: "HTTP version other than 1.x"}
)
