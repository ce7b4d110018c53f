package clock

import (
	"os"
	"strings"
	"sync"
)

// getClockID identifies CLOCK_MONOTONIC, whose origin differs for each boot and
// each time namespace (time_namespaces(7)). It returns "" without /proc.
var getClockID = sync.OnceValue(func() string {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // absent where the kernel has no time namespaces
	return strings.Join(strings.Fields(string(bootID)+string(offsets)), " ")
})
