// Package admin implements the gateway's HTTP admin API and its Go client. Each resource has one
// file, with the handlers first and the [Client] methods after them.
//
// The API guarantees the following:
//
//   - An operation gets its response only after it has been written to the journal. Repeating an
//     operation is idempotent.
//   - A request that is in progress during an upgrade still gets its response. [Client] retries it
//     at the new generation. For any other client, the old generation forwards it.
//   - Every operation is logged with the identity of its sender.
//   - Every error is a problem document (RFC 9457).
//   - Over TCP, every request needs the token, except requests for the dashboard's static files.
package admin
