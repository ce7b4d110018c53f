package socket

// TeePipe is never available, because darwin has no tee(2).
type TeePipe struct{}

// AcquireTeePipe returns nil, so callers copy through a buffer.
func AcquireTeePipe() *TeePipe { return nil }

// Len is always zero.
func (*TeePipe) Len() int { return 0 }

// Append adds nothing.
func (*TeePipe) Append(*Pipe) int { return 0 }

// Take does nothing.
func (*TeePipe) Take([]byte) {}

// ClearAndGrow does nothing.
func (*TeePipe) ClearAndGrow() {}

// Release does nothing.
func (*TeePipe) Release() {}
