//go:build !linux

package logsink

// pipeAtomicWriteSize is PIPE_BUF on darwin, which is also the minimum that POSIX allows.
const pipeAtomicWriteSize = 512
