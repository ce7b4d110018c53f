package testenv

import (
	"os"

	"github.com/ebbgate/ebbgate/config"
)

// ListMatrixSettings returns, as NAME=value, the variables of the test matrix that are set. They select
// the back end and the thread count of every gateway. Reading them with os.Getenv makes them part of the
// key of a cached test result.
func ListMatrixSettings() (settings []string) {
	for _, name := range []string{config.IOEnv, "GOMAXPROCS"} {
		if value := os.Getenv(name); value != "" {
			settings = append(settings, name+"="+value)
		}
	}
	return settings
}
