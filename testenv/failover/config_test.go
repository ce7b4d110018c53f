package failover

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestConfig_InvalidFileIsReportedAndNotApplied(t *testing.T) {
	t.Parallel()
	app := testenv.FormatAppPool(testenv.ServeSample(t, "running").Addr)
	gateway := fixture.Start(t, app)
	// With an empty or missing config file, the CLI needs the path of the admin socket.
	socket := gateway.StateDir + "/admin.sock"
	for _, invalid := range []struct {
		apply    func()
		expected string
	}{
		{func() { gateway.WriteConfig(app + "    helth: {}") }, `ebbgate.yaml:4: pools.app.helth: unknown key; did you mean "health"?`},
		{func() { gateway.WriteConfig(app + "hold: {max: 5}") }, `ebbgate.yaml:4: hold: unknown key; "hold" belongs under`},
		{func() { fixture.WriteFile(t, gateway.ConfigPath, "") }, "ebbgate.yaml:1: the file is empty"},
		{func() { os.Remove(gateway.ConfigPath) }, "ebbgate.yaml: file does not exist"},
	} {
		invalid.apply()
		for _, args := range [][]string{{"check", "--config", gateway.ConfigPath}, {"run", "--config", gateway.ConfigPath}} {
			if result := gateway.Run(args...); result.ExitCode != 2 || !strings.Contains(result.Stderr, invalid.expected) {
				t.Errorf("%s: expected code 2 and %q; result: %v", args[0], invalid.expected, result)
			}
		}
		if result := gateway.Run("upgrade", "--admin", socket); result.ExitCode == 0 || !strings.Contains(result.Stderr, invalid.expected) {
			t.Errorf("upgrade: expected a failure with %q; result: %v", invalid.expected, result)
		}
		expectDistribution(t, gateway.Dial(), map[string]int{"running": 1})
	}
}

func TestConfig_AcceptsWindowsEncodings(t *testing.T) {
	t.Parallel()
	for name, fileEncoding := range map[string]encoding.Encoding{
		"UTF-8 with BOM": unicode.UTF8BOM,
		"UTF-16":         unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			gateway := fixture.Install(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr)+"# Bücher\nroutes:\n  - host: APP.\n    pool: app")
			original, err := os.ReadFile(gateway.ConfigPath)
			if err != nil {
				t.Fatal(err)
			}
			text, err := fileEncoding.NewEncoder().String(strings.ReplaceAll(string(original), "\n", "\r\n"))
			if err != nil {
				t.Fatal(err)
			}
			fixture.WriteFile(t, gateway.ConfigPath, text)
			gateway.Start()
			expectDistribution(t, gateway.Dial(), map[string]int{"app": 1})
			expectAllReady(t, gateway)
		})
	}
}
