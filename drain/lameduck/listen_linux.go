package lameduck

import (
	"cmp"
	"net"
	"syscall"
)

// dropSYNFilter is a socket filter (see socket(7)). Its offsets are relative to the TCP header.
var dropSYNFilter = []syscall.SockFilter{
	{Code: syscall.BPF_LD | syscall.BPF_B | syscall.BPF_ABS, K: 13},            // load the flags
	{Code: syscall.BPF_JMP | syscall.BPF_JSET | syscall.BPF_K, K: 0x02, Jf: 1}, // test the SYN flag
	{Code: syscall.BPF_RET | syscall.BPF_K, K: 0},                              // drop the segment
	{Code: syscall.BPF_RET | syscall.BPF_K, K: 1<<32 - 1},                      // accept the segment
}

func dropNewConns(l *net.TCPListener) error {
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	var attachErr error
	err = raw.Control(func(fd uintptr) {
		attachErr = syscall.AttachLsf(int(fd), dropSYNFilter) //nolint:staticcheck // the replacement is not in the standard library
	})
	return cmp.Or(err, attachErr)
}
