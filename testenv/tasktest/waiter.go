// Package tasktest lets a unit test call code that expects a socket task.
package tasktest

import "time"

// DirectWaiter replaces a socket.Waiter in a test that has no task.
type DirectWaiter struct{}

// Now returns the current time.
func (DirectWaiter) Now() time.Time { return time.Now() }

// RunBlocking calls operation on the calling goroutine.
func (DirectWaiter) RunBlocking(operation func()) { operation() }
