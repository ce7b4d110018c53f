package monotime

import "golang.org/x/sys/unix"

// runtimeClockID is the clock of mach_absolute_time, from which the Go runtime takes the monotonic
// reading of a time.Time. Unlike CLOCK_MONOTONIC, it stops while the system sleeps.
const runtimeClockID = unix.CLOCK_UPTIME_RAW
