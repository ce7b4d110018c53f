package logsink

// pipeAtomicWriteSize is PIPE_BUF, the largest write to a pipe that is atomic.
const pipeAtomicWriteSize = 4096
