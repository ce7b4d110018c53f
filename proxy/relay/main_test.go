package relay

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

func TestMain(m *testing.M) { tasktest.RunOnSelectedBackend(m) }
