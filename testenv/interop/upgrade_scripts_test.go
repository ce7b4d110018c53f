package interop

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// transferKind selects a function in testdata/transfers.mjs, and the behavior of [recordApp].
type transferKind string

const (
	kindEvents          transferKind = "events"
	kindDownload        transferKind = "download"
	kindBlockedDownload transferKind = "blockedDownload" // the client reads too slowly to keep its window open
	kindSavedDownload   transferKind = "savedDownload"   // the browser's download manager writes it to a file
	kindUpload          transferKind = "upload"
	kindBlockedUpload   transferKind = "blockedUpload" // the upstream reads nothing until the end of the test
	kindEcho            transferKind = "echo"          // a sequence of short POSTs
	kindLoad            transferKind = "load"          // like kindEcho, from a client that sends a fixed number as fast as it can
)

// A transfer is one activity of a client that lasts for the whole test.
type transfer struct {
	Kind        transferKind `json:"kind"`
	Encoding    string       `json:"encoding"` // the compression that the gateway applies, if any
	RecordCount int          `json:"recordCount"`
	ID          string       `json:"id"`
	Path        string       `json:"path"`
}

// newTransfer returns a transfer of at least minRecordCount records through pool.
func (f *upgradeFixture) newTransfer(client clientSpec, pool poolSpec, kind transferKind, encoding string, minRecordCount int) transfer {
	stepCount := f.pacer.getStepCount()
	t := transfer{Kind: kind, Encoding: encoding, RecordCount: (minRecordCount/stepCount + 1) * stepCount, ID: path.Join(client.String(), pool.name, string(kind), encoding)}
	endpoint := "download"
	switch kind {
	case kindUpload, kindBlockedUpload:
		endpoint = "upload"
	case kindEcho:
		endpoint, t.RecordCount = "echo", echoRecordCount
	}
	t.Path = fmt.Sprintf("%s?kind=%s&count=%d&id=%s", path.Join("/", pool.name, encoding, endpoint), kind, t.RecordCount, t.ID)
	return t
}

// scriptConfig is the argument of runTransfers in testdata/transfers.mjs.
type scriptConfig struct {
	Name       string     `json:"name"`
	Origin     string     `json:"origin"`
	TLSVersion string     `json:"tlsVersion"`
	Transfers  []transfer `json:"transfers"`
}

// These record counts are for records of about 70 bytes.
const (
	pacedRecordCount = 2000
	// blockedRecordCount exceeds the default windows of a client and of the gateway, even if compressed.
	blockedRecordCount = 30_000
	// chromiumWindowRecordCount exceeds Chromium's stream window of 6 MiB.
	chromiumWindowRecordCount = 150_000
)

// newScriptConfig returns the config of one client. The client runs the given transfers, and the
// transfers that all scripts share. Each client starts at a different index in the list of pools, so
// each shared transfer runs through every pool.
func (f *upgradeFixture) newScriptConfig(client clientSpec, transfers ...transfer) scriptConfig {
	config := scriptConfig{Name: client.String(), Origin: f.startRelay(client), TLSVersion: tls.VersionName(client.tlsVersion)}
	transfers = append(transfers,
		transfer{Kind: kindEvents}, transfer{Kind: kindEvents, Encoding: "gzip"}, transfer{Kind: kindUpload}, transfer{Kind: kindEcho},
		transfer{Kind: kindDownload}, transfer{Kind: kindDownload, Encoding: "gzip"}, transfer{Kind: kindDownload, Encoding: "zstd"})
	for i, t := range transfers {
		pool := httpPools[(len(transfers)-i+len(f.relays))%len(httpPools)]
		t = f.newTransfer(client, pool, t.Kind, t.Encoding, max(t.RecordCount, pacedRecordCount))
		config.Transfers = append(config.Transfers, t)
		if t.Kind != kindBlockedUpload {
			f.progress.setCount(t.ID, 0)
		}
	}
	f.finalChecks = append(f.finalChecks, func() {
		testenv.WaitUntil(f.T, "the result of "+config.Name, func() bool {
			_, isReported := f.scriptResults.Load(config.Name)
			return isReported
		})
	})
	return config
}

func (f *upgradeFixture) recordScriptResult(client, result string) {
	if _, isRepeated := f.scriptResults.LoadOrStore(client, result); result != "passed" && !isRepeated && f.pacer.ctx.Err() == nil {
		f.T.Errorf("%s: %s", client, result)
	}
}

func (f *upgradeFixture) encodeScriptConfigs(configs ...scriptConfig) string {
	encoded, err := json.Marshal(configs)
	expect.NoError(f.T, err)
	return string(encoded)
}

// startNode starts one process with an HTTP/2 session for each client.
func (f *upgradeFixture) startNode() {
	var configs []scriptConfig
	for _, client := range []clientSpec{
		{"node", tls.VersionTLS12, 0}, {"node", tls.VersionTLS13, 0}, {"node", tls.VersionTLS12, roundTripTime}, {"node", 0, roundTripTime},
	} {
		configs = append(configs, f.newScriptConfig(client,
			transfer{Kind: kindBlockedUpload, RecordCount: blockedRecordCount},
			transfer{Kind: kindBlockedDownload, RecordCount: blockedRecordCount},
			transfer{Kind: kindBlockedDownload, RecordCount: blockedRecordCount, Encoding: "gzip"},
			transfer{Kind: kindBlockedDownload, RecordCount: blockedRecordCount, Encoding: "zstd"}))
	}
	cmd := exec.Command(testenv.RequireProgram(f.T, "node"), "testdata/node_client.mjs", f.encodeScriptConfigs(configs...))
	node := testenv.Spawn(f.T, cmd, testenv.WithEnv("NODE_EXTRA_CA_CERTS="+f.CA.Path))
	f.finalChecks = append(f.finalChecks, func() { node.ExpectExit(0) })
}

// startChromium opens a page with a frame. The frame has another origin, and therefore its own
// connection.
func (f *upgradeFixture) startChromium() {
	page := f.newScriptConfig(clientSpec{"chromium", tls.VersionTLS13, 0},
		transfer{Kind: kindSavedDownload, Encoding: "zstd"}, transfer{Kind: kindBlockedDownload, RecordCount: chromiumWindowRecordCount})
	frame := f.newScriptConfig(clientSpec{"chromium", tls.VersionTLS13, roundTripTime})

	profile := testenv.TempDir(f.T)
	expect.NoError(f.T, os.Mkdir(filepath.Join(profile, "Default"), 0o700))
	fixture.WriteFile(f.T, filepath.Join(profile, "Default", "Preferences"), fmt.Sprintf(`{"download": {"default_directory": %q}}`, profile))
	testenv.StartChromium(f.T, f.Certificate.FormatChromiumFlag(), "--user-data-dir="+profile,
		page.Origin+"/http1/page.html#"+url.PathEscape(f.encodeScriptConfigs(page, frame)))

	f.finalChecks = append(f.finalChecks, func() {
		var content []byte
		testenv.WaitUntil(f.T, "Chromium to save the download", func() bool {
			content, _ = os.ReadFile(filepath.Join(profile, "saved.txt")) // the file has another name until it is complete
			return len(content) > 0
		})
		saved := page.Transfers[0]
		expect.EqualBytes(f.T, "the saved download", content, formatRecords(saved.ID, 0, saved.RecordCount))
	})
}
