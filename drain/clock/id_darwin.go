package clock

import (
	"sync"

	"golang.org/x/sys/unix"
)

// getClockID identifies CLOCK_MONOTONIC, whose origin differs for each boot.
var getClockID = sync.OnceValue(func() string {
	bootID, _ := unix.Sysctl("kern.bootsessionuuid") // empty on failure, which turns step detection off
	return bootID
})
