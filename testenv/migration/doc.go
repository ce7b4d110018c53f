// Package migration tests that an upgrade moves requests and connections to the new generation in
// every state, and that neither the client nor the upstream can observe the move.
package migration
