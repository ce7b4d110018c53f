package tasktest

import (
	"log"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// RunOnSelectedBackend runs a package's tests on the back end that $EBBGATE_IO selects. Call it from
// TestMain.
func RunOnSelectedBackend(m *testing.M) {
	setting, err := config.GetDefaultIO()
	if err == nil {
		_, err = socket.SelectBackend(socket.Backend(setting))
	}
	if err != nil {
		log.Fatalf("selecting the back end for $%s: %v", config.IOEnv, err)
	}
	m.Run()
}
