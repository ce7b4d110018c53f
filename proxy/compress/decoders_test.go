package compress

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// reportScript fetches both bodies from origin, and posts their SHA-256 hashes to /report.
const reportScript = `
let report = "";
for (const encoding of ["gzip", "zstd"]) {
	try {
		const body = await (await fetch(origin + "/" + encoding)).arrayBuffer();
		report += new Uint8Array(await crypto.subtle.digest("SHA-256", body)).toHex() + " ";
	} catch (error) {
		report += encoding + ": " + error + " ";
	}
}
await fetch(origin + "/report", {method: "POST", body: report});`

func TestImport_OutputDecodesInCurlNodeAndChromium(t *testing.T) {
	var expectedReport string
	reports, mux := make(chan string, 1), http.NewServeMux()
	encodings := []string{"gzip", "zstd"}
	for _, encoding := range encodings {
		content, encoded := compressWithHandovers(t, encoding, 1, 200)
		expectedReport += fmt.Sprintf("%x ", sha256.Sum256(content))
		mux.HandleFunc("/"+encoding, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", encoding)
			_, _ = w.Write(encoded)
		})
	}
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><script type="module">`+reportScript+"</script>")
	})
	mux.HandleFunc("/report", func(_ http.ResponseWriter, r *http.Request) {
		report, _ := io.ReadAll(r.Body)
		reports <- string(report)
	})
	origin := "http://" + testenv.Serve(t, mux).Addr
	expectReport := func(t *testing.T) {
		testenv.WaitUntil(t, "the report", func() bool { return len(reports) > 0 })
		expect.Equal(t, "report", <-reports, expectedReport)
	}

	t.Run("curl", func(t *testing.T) {
		var report strings.Builder
		for _, encoding := range encodings {
			body, err := exec.CommandContext(t.Context(), testenv.RequireProgram(t, "curl"), "-sS", "--noproxy", "*", "--max-time", "30", "--compressed", origin+"/"+encoding).Output()
			expect.NoError(t, err)
			fmt.Fprintf(&report, "%x ", sha256.Sum256(body))
		}
		expect.Equal(t, "report", report.String(), expectedReport)
	})
	t.Run("Node", func(t *testing.T) {
		script := fmt.Sprintf("const origin = %q;%s", origin, reportScript)
		testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "node"), "--input-type=module", "--eval", script)).ExpectExit(0)
		expectReport(t)
	})
	t.Run("Chromium", func(t *testing.T) {
		testenv.StartChromium(t, origin)
		expectReport(t)
	})
}
