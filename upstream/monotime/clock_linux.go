package monotime

import "golang.org/x/sys/unix"

// runtimeClockID is the clock from which the Go runtime takes the monotonic reading of a time.Time.
const runtimeClockID = unix.CLOCK_MONOTONIC
