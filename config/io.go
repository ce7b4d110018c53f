package config

import (
	"cmp"
	"fmt"
	"os"
)

// IO selects the kernel interface for socket I/O.
type IO string

// The values of the key "io".
const (
	IOAuto  IO = "auto" // IOUring if it is available
	IOUring IO = "io_uring"
	IOEpoll IO = "epoll"
)

// IOEnv is the environment variable that replaces the default of the key "io". It also applies to a
// gateway that has no config file.
const IOEnv = "EBBGATE_IO"

var parseIO = newEnumParser(IOAuto, IOUring, IOEpoll)

// GetDefaultIO returns the value of [IOEnv], or IOAuto if that variable is unset or empty.
func GetDefaultIO() (IO, error) {
	text := cmp.Or(os.Getenv(IOEnv), string(IOAuto))
	value, err := parseIO(text)
	if err != nil {
		return "", fmt.Errorf("%.200q, from $%s, %w", text, IOEnv, err)
	}
	return value, nil
}
