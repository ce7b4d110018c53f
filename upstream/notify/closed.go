package notify

// IsClosed reports whether channel is closed, without blocking. No value may ever be sent on channel.
func IsClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
