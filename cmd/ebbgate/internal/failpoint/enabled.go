//go:build faults

package failpoint

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// Hit stops this process with SIGSTOP if the file "freeze-NAME" exists. It first
// renames that file to "frozen-NAME-PID", so only one process is stopped. To
// resume the process, a test removes the file and sends SIGCONT.
func Hit(name string) {
	markerFile := fmt.Sprintf("frozen-%s-%d", name, os.Getpid())
	if os.Rename("freeze-"+name, markerFile) != nil {
		return
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	for _, err := os.Stat(markerFile); err == nil; _, err = os.Stat(markerFile) {
		time.Sleep(time.Millisecond) // this thread may run briefly after Kill returns
	}
}

// HandoverFormatOffset is added to the handover format's version. It is 1 if the
// file "next-format" existed when this process started.
var HandoverFormatOffset int

func init() {
	if _, err := os.Stat("next-format"); err == nil {
		HandoverFormatOffset = 1
	}
}
