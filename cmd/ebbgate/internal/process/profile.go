package process

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
)

// profileEnv names the file to which a generation writes a CPU profile.
const profileEnv = "EBBGATE_CPU_PROFILE"

// StartProfile starts a CPU profile if $EBBGATE_CPU_PROFILE is set.
func StartProfile() (stop func(), err error) {
	path := os.Getenv(profileEnv)
	if path == "" {
		return func() {}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return nil, fmt.Errorf("$%s: %w", profileEnv, err)
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, pprof.StartCPUProfile(file)
}

// MakeProfilePathAbsolute rewrites $EBBGATE_CPU_PROFILE as an absolute path. The
// supervisor calls it before it changes its working directory to state_dir.
func MakeProfilePathAbsolute() error {
	if os.Getenv(profileEnv) == "" {
		return nil
	}
	path, err := filepath.Abs(os.Getenv(profileEnv))
	if err != nil {
		return err
	}
	return os.Setenv(profileEnv, path)
}
