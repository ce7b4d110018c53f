package limits

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestFileModes_DoNotDependOnUmask(t *testing.T) {
	t.Parallel()
	for _, umask := range []string{"000", "077"} {
		t.Run(umask, func(t *testing.T) {
			t.Parallel()
			g := fixture.Install(t, "")
			g.StateDir = filepath.Join(g.Dir, "parent", "state")
			g.WriteConfig(testenv.FormatAppPool(testenv.ReserveAddr(t)) + fmt.Sprintf("listeners: [{address: %q, tls: {local: true, redirect: false}}]", g.Addr))
			g.SwapBinary(testenv.WriteScript(t, fmt.Sprintf(`umask %s && exec %q "$@"`, umask, testenv.BuildBinary(t))))
			g.Start()
			g.Upgrade()
			g.MustRun("pause", "app")
			for name, expected := range map[string]fs.FileMode{
				"..": 0o711, ".": 0o711, "generations": 0o700, // members of admin.group must traverse ".." and "."
				"admin.sock": 0o600, "keeper.sock": 0o600, "link.sock": 0o600,
				"journal.json": 0o600, "keeper.lock": 0o600, "local-ca.key": 0o600,
			} {
				info, err := os.Stat(filepath.Join(g.StateDir, name))
				expect.NoError(t, err)
				expect.Equal(t, "the mode of "+name, info.Mode().Perm(), expected)
			}
		})
	}
}
