package discovery

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestLoadCache_RestartsEmptyGrace(t *testing.T) {
	cfg := &config.Config{StateDir: t.TempDir()}
	inEmptyGrace := upstream.DiscoveryResult{EmptySince: time.Now(), Entries: []upstream.Entry{{Address: config.Address{Host: "10.0.0.1", Port: 80}}}}
	expect.NoError(t, saveCache(cfg.StateDir, upstream.DiscoverySnapshot{Pools: map[string]upstream.DiscoveryResult{"app": inEmptyGrace}}))
	actual := LoadCache(cfg, hclog.NewNullLogger()).Pools["app"]
	expect.Len(t, "entries", actual.Entries, 1)
	expect.Equal(t, "EmptySince", actual.EmptySince, time.Time{})
}

func TestLoadCache_IgnoresInvalidFileWithWarning(t *testing.T) {
	cfg := &config.Config{StateDir: t.TempDir()}
	for content, expected := range map[string]string{
		`{"version":2,"pools":{"app":{}}}`: "unsupported format version 2",
		`{"version":1,"pools":{"app":`:     "unexpected end",
	} {
		expect.NoError(t, os.WriteFile(filepath.Join(cfg.StateDir, CacheFileName), []byte(content), 0o600))
		var log strings.Builder
		expect.DeepEqual(t, "pools loaded from "+content, LoadCache(cfg, hclog.New(&hclog.LoggerOptions{Output: &log})).Pools, nil)
		expect.Contains(t, log.String(), expected)
	}
}
