package migration

import (
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const scriptTarget = "/assets/index-BxYz12ab.js"

func TestMigration_RecordsAndSendsRetainedCopyAcrossMoves(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		content := fixture.GenerateBytes(unreadBodySize)
		g := fixture.Start(t, testenv.FormatAppPool(testenv.Serve(t, newContentHandler("text/javascript", content)).Addr))
		client := newHTTPClient(t, g.Addr, protocol)
		recorded := client.startRequest("GET", scriptTarget, nil)
		recorded.waitForResponse(http.StatusOK)
		upgradeAndWait(g)
		recorded.expectResponse(http.StatusOK, content)
		testenv.WaitUntil(t, "the copy's file", func() bool {
			paths, _ := filepath.Glob(filepath.Join(g.StateDir, "assets/*/*.copy"))
			return len(paths) == 1
		})

		g.MustRun("deploy", "app", testenv.Serve(t, http.NotFoundHandler()).Addr)
		retained := client.startRequest("GET", scriptTarget, nil, "Range: bytes=10-")
		retained.waitForResponse(http.StatusPartialContent)
		upgradeAndWait(g)
		retained.expectBytes(content[10:1000])
		upgradeAndWait(g)
		retained.expectResponse(http.StatusPartialContent, content[1000:])
		g.WaitForAccessRecordMatching("with the status 206", func(r testenv.AccessRecord) bool {
			return r.Status == http.StatusPartialContent && r.AssetSource != ""
		})
	})
}

func TestMigration_SendsSavedMissIfOtherReleaseFails(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, standby := fixture.StartWithOrigin(t, "")
		g.MustRun("deploy", "app", testenv.Serve(t, http.NotFoundHandler()).Addr, "--keep-previous")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", scriptTarget, nil)
		received := standby.WaitForRequest()
		upgradeAndWait(g)
		g.WriteConfig(testenv.FormatAppPool(standby.Addr) + "pool_defaults: {assets: false}")
		upgradeAndWait(g)
		received.Respond(http.StatusInternalServerError, "error of the standby")
		request.expectResponse(http.StatusNotFound, "404 page not found\n")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, scriptTarget).Verdicts(), []string{"asset_miss", "asset_miss"})
	})
}

func TestMigration_AsksOtherReleaseAfterUnfinishedMiss(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g := fixture.Start(t, testenv.FormatAppPool(testenv.Serve(t, newContentHandler("text/javascript", "old")).Addr))
		var hasMissed atomic.Bool
		current := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if w.WriteHeader(http.StatusNotFound); r.URL.Path == scriptTarget {
				_ = http.NewResponseController(w).Flush()
				hasMissed.Store(true)
				<-r.Context().Done()
			}
		}))
		g.MustRun("deploy", "app", current.Addr, "--keep-previous")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", scriptTarget, nil)
		testenv.WaitUntil(t, "the head of the miss", hasMissed.Load)
		upgradeAndWait(g) // usually completes during the 1 s that the gateway waits for the body of the miss
		request.expectResponse(http.StatusOK, "old")
		expect.Equal(t, "asset_source", expectOneRecord(g, scriptTarget).AssetSource, "other_release")
	})
}

func TestMigration_DoesNotRetainResponseToCredentials(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		client := newHTTPClient(t, g.Addr, protocol)
		request := client.startRequest("GET", scriptTarget, nil, "Cookie: session=valid")
		received := origin.WaitForRequest()
		upgradeAndWait(g)
		received.Respond(http.StatusOK, "secret", "Content-Type: text/javascript", "Cache-Control: public, max-age=3600")
		request.expectResponse(http.StatusOK, "secret")

		anonymous := origin.WaitForRequest()
		expect.Equal(t, "Cookie of the anonymous request", anonymous.Header("Cookie"), "")
		anonymous.Respond(http.StatusUnauthorized, "")
		g.MustRun("deploy", "app", testenv.Serve(t, http.NotFoundHandler()).Addr)
		client.startRequest("GET", scriptTarget, nil).waitForResponse(http.StatusNotFound)
	})
}
