package assets

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
	"github.com/ebbgate/ebbgate/upstream"
)

// runStoreTest runs test in virtual time, with a store that has space for copyCount small copies.
func runStoreTest(t *testing.T, copyCount int64, test func(*testing.T, *storeFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := newStoreFixture(t, (copyCount+1)*blockSize)
		test(t, f)
		f.writer.waitUntilIdle(nil)
		expect.Equal(t, "the reserved memory", f.budget.usedBytes.Load(), 0)
		expect.Equal(t, "the paths that are being recorded", len(f.admission.recordingCounts), 0)
	})
}

func formatChunkPath(number int) string { return fmt.Sprintf("app/chunk-%08x.js", number) }

func TestOpenCopy_ServesOnlyWithinRetention(t *testing.T) {
	runStoreTest(t, 8, func(t *testing.T, f *storeFixture) {
		f.passAsset(hashedPath, "a")
		f.expectCopy(hashedPath, "", "") // the pool has never changed
		time.Sleep(10 * testRetention)
		f.changePool(upstream.DeployState{})
		f.expectCopy(hashedPath, "", "a")

		time.Sleep(testRetention / 2)
		f.changePool(upstream.DeployState{})
		f.expectCopy(hashedPath, "", "a")
		time.Sleep(testRetention / 2)
		f.expectCopy(hashedPath, "", "") // the second change did not extend the period
		f.openInOtherProcess(f.fake).expectCopy(hashedPath, "", "")
		expect.Len(t, "the files", f.listFiles(), 0)
	})
}

func TestOpenCopy_StartsNewPeriodIfAssetStillExisted(t *testing.T) {
	runStoreTest(t, 8, func(_ *testing.T, f *storeFixture) {
		restored, missedByCanary := formatChunkPath(1), formatChunkPath(2)
		f.passAsset(restored, "a")
		f.passAsset(missedByCanary, "b")
		f.changePool(upstream.DeployState{IsStaging: true})
		f.expectCopy(missedByCanary, "", "b")
		f.changePool(upstream.DeployState{})
		f.expectCopy(restored, "", "a")
		f.passAsset(restored, "a")

		time.Sleep(2 * testRetention)
		f.changePool(upstream.DeployState{})
		other := f.openInOtherProcess(f.fake)
		other.expectCopy(restored, "", "a")
		other.expectCopy(missedByCanary, "", "b")
	})
}

func TestStore_RestoresLastChangeAfterRestart(t *testing.T) {
	runStoreTest(t, 8, func(_ *testing.T, f *storeFixture) {
		f.passAsset(formatChunkPath(1), "a")
		f.passAsset(formatChunkPath(2), "b")
		f.openInOtherProcess(newFakePool()).expectCopy(formatChunkPath(1), "", "") // a restart is not a change
		f.changePool(upstream.DeployState{})
		f.runSweep()
		f.openInOtherProcess(&fakePool{member: f.fake.member}).expectCopy(formatChunkPath(1), "", "a")

		time.Sleep(testRetention)
		withOtherMembers := f.openInOtherProcess(newFakePool())
		withOtherMembers.expectCopy(formatChunkPath(1), "", "")
		withOtherMembers.expectCopy(formatChunkPath(2), "", "b")
	})
}

func TestStore_SelectsVariantByRequest(t *testing.T) {
	runStoreTest(t, 8, func(_ *testing.T, f *storeFixture) {
		encoded, varied, reflected := formatChunkPath(1), formatChunkPath(2), formatChunkPath(3)
		f.passResponse(newRequest(encoded, "Accept-Encoding: br"), "Content-Encoding: br|Vary: Accept-Encoding", "br")
		f.passResponse(newRequest(varied, "X-Tenant: a"), "Vary: x-tenant", "a")
		f.passResponse(newRequest(varied, "X-Tenant: b"), "Vary: x-tenant", "b")
		f.passResponse(newRequest(reflected, "Origin: https://a"), "Access-Control-Allow-Origin: https://a", "a")
		f.changePool(upstream.DeployState{})

		f.expectCopy(encoded, "Accept-Encoding: gzip", "")
		f.passAsset(encoded, "plain")
		f.expectCopy(encoded, "Accept-Encoding: gzip", "plain")
		f.expectCopy(encoded, "Accept-Encoding: gzip, br", "br")
		f.expectCopy(encoded, "X-Forwarded-Host: other", "")
		f.expectCopy(encoded+"?v=2", "", "")
		f.expectCopy(varied, "X-Tenant: a", "a")
		f.expectCopy(varied, "X-Tenant: b", "b")
		f.expectCopy(varied, "", "")
		f.expectCopy(reflected, "Origin: https://a", "a")
		f.expectCopy(reflected, "Origin: https://b", "")
	})
}

func TestObserveResponse_RecordsOnlyChangedContent(t *testing.T) {
	runStoreTest(t, 8, func(t *testing.T, f *storeFixture) {
		passVersion := func(target string, version int) bool {
			time.Sleep(time.Second)
			return f.passResponse(newRequest(target, ""), fmt.Sprintf("Cache-Control: immutable|ETag: %d", version), fmt.Sprint(version))
		}
		expect.True(t, "a new asset is recorded", passVersion(hashedPath, 0))
		expect.False(t, "a hashed asset with another ETag is recorded", passVersion(hashedPath, 1))
		for version := range maxReplacementCount + 2 {
			expect.Equal(t, "a changed asset is recorded", passVersion("/app.js", version), version <= maxReplacementCount)
		}
		f.changePool(upstream.DeployState{})
		expect.True(t, "a changed asset is recorded after a deploy", passVersion("/app.js", 9))
		f.expectCopy("/app.js", "", "9")
		expect.Len(t, "the files", f.listFiles(), 2)
	})
}

func TestObserveResponse_ReplacesChunkedCopyOfPartlyUploadedFile(t *testing.T) {
	runStoreTest(t, 8, func(_ *testing.T, f *storeFixture) {
		for _, body := range []string{"part", "part and rest"} {
			time.Sleep(time.Second)
			if recorder := f.startRecording(newRequest(hashedPath, ""), fmt.Sprint("ETag: ", len(body)), message.UnknownLength); recorder != nil {
				recorder.Attach(&chunkSource{[]string{body}, io.EOF}, nil)
				_, _ = readSource(recorder)
			}
			f.writer.waitUntilIdle(nil)
		}
		f.changePool(upstream.DeployState{})
		f.expectCopy(hashedPath, "", "part and rest")
	})
}

func TestObserveResponse_DoesNotAllocateForStoredAsset(t *testing.T) {
	f := newStoreFixture(t, 1<<20)
	const fields = `Content-Type: text/javascript|Cache-Control: public, max-age=0|ETag: "1"|Vary: Accept-Encoding`
	req, resp := newRequest(hashedPath, "Accept-Encoding: gzip"), &message.Response{Status: 200, Fields: parseFields(fields), Length: 1}
	f.passResponse(req, fields, "a")
	expect.Equal(t, "the allocations", testing.AllocsPerRun(100, func() { f.ObserveResponse(req, resp, tasktest.DirectWaiter{}) }), 0)
}

func TestObserveResponse_RevokesAssetThatBecomesPrivate(t *testing.T) {
	runStoreTest(t, 8, func(t *testing.T, f *storeFixture) {
		f.passAsset(hashedPath, "a")
		f.changePool(upstream.DeployState{})
		f.passResponse(newRequest(hashedPath, "Cookie: session=1"), "Cache-Control: private", "a")
		f.expectCopy(hashedPath, "", "a")
		f.passResponse(newRequest(hashedPath, ""), "Cache-Control: private", "a")
		f.expectCopy(hashedPath, "", "")
		expect.Len(t, "the files", f.listFiles(), 0)
	})
}

func TestRecorder_DiscardsIncompleteAndOversizedBodies(t *testing.T) {
	runStoreTest(t, 2, func(t *testing.T, f *storeFixture) {
		f.changePool(upstream.DeployState{})
		block := strings.Repeat("a", blockSize)
		for _, c := range []struct {
			length int64
			source chunkSource
		}{
			{message.UnknownLength, chunkSource{[]string{"a"}, io.ErrUnexpectedEOF}},
			{message.UnknownLength, chunkSource{[]string{block, block, block, "end"}, io.EOF}},
			{2, chunkSource{[]string{"a"}, io.EOF}},
		} {
			expected, recorder := strings.Join(c.source.chunks, ""), f.startRecording(newRequest(hashedPath, ""), "", c.length)
			recorder.Attach(&c.source, nil)
			body, _ := readSource(recorder)
			recorder.Close()
			expect.EqualBytes(t, "the forwarded body", body, expected)
			f.expectCopy(hashedPath, "", "")
		}
	})
}

func TestRecorder_LeavesMemoryForNewPaths(t *testing.T) {
	runStoreTest(t, 1<<20, func(t *testing.T, f *storeFixture) {
		for i := range 100 { // clients that stall
			if recorder := f.startRecording(newRequest(fmt.Sprint(hashedPath, "?", i), ""), "", maxMemoryBytes/8); recorder != nil {
				defer recorder.Close()
			}
		}
		expect.Between(t, "the reserved memory", f.budget.usedBytes.Load(), 1, maxMemoryBytes/2)
		expect.True(t, "another asset is recorded", f.passAsset(formatChunkPath(1), "a"))
	})
}

func TestStore_AppliesPurgeByMemberAndTime(t *testing.T) {
	runStoreTest(t, 8, func(t *testing.T, f *storeFixture) {
		earlier, undone, shared := formatChunkPath(1), formatChunkPath(2), formatChunkPath(3)
		f.passAsset(earlier, "a")
		f.changePool(upstream.DeployState{})
		purge := upstream.AssetPurge{Members: f.fake.ListMembers(), Until: time.Now().Add(time.Minute), EffectiveAt: time.Now().Add(time.Minute)}
		expect.False(t, "the purge covers a copy", f.mayHaveCopies(purge))
		f.passAsset(undone, "b")
		f.passAsset(shared, "c")
		expect.True(t, "the purge covers a copy", f.mayHaveCopies(purge))

		f.changePool(upstream.DeployState{Purges: []upstream.AssetPurge{purge}})
		f.expectCopy(undone, "", "b")
		f.passAsset(shared, "c") // the restored release has it too
		time.Sleep(time.Minute)
		f.expectCopy(undone, "", "")
		f.expectCopy(earlier, "", "a")
		f.expectCopy(shared, "", "c")
		expect.Len(t, "the files after a restart", f.openInOtherProcess(f.fake).listFiles(), 2)
	})
}

func TestStore_SharesLimitBetweenProcesses(t *testing.T) {
	runStoreTest(t, 4, func(t *testing.T, f *storeFixture) {
		processes := []*storeFixture{f, f.openInOtherProcess(f.fake)}
		for i := range 6 {
			time.Sleep(time.Second)
			processes[i%2].passAsset(formatChunkPath(i), "a")
			expect.Len(t, "the files", f.listFiles(), min(i+1, 4))
		}
		f.changePool(upstream.DeployState{})
		f.expectCopy(formatChunkPath(5), "", "a")
		f.expectCopy(formatChunkPath(1), "", "")
		expect.Len(t, "the files after max_size is lowered", openStoreFixture(t, string(f.directory), 3*blockSize, f.fake).listFiles(), 2)
	})
}

func TestStore_UsesLimitOfNewestProcess(t *testing.T) {
	runStoreTest(t, 2, func(t *testing.T, f *storeFixture) {
		f.passAsset(formatChunkPath(0), "a")
		time.Sleep(time.Second)
		raised := openStoreFixture(t, string(f.directory), 5*blockSize, f.fake)
		for i := range 4 {
			raised.passAsset(formatChunkPath(i), "a")
		}
		f.runSweep()
		expect.Len(t, "the files after max_size is raised", f.listFiles(), 4)

		time.Sleep(time.Second)
		openStoreFixture(t, string(f.directory), 2*blockSize, f.fake)
		raised.passAsset(formatChunkPath(9), "a")
		expect.Len(t, "the files after max_size is lowered", f.listFiles(), 1)
	})
}

func TestStore_EvictsAdditionalCopiesOfPathFirst(t *testing.T) {
	runStoreTest(t, 6, func(_ *testing.T, f *storeFixture) {
		passVariants := func(number int) {
			for i := range 5 {
				time.Sleep(time.Second)
				name := strings.TrimPrefix(formatChunkPath(number), "app")
				f.passAsset(fmt.Sprint("app", name, "?", i), "a")
				f.passAsset(fmt.Sprint("host", i, name), "a")
				f.passAsset(fmt.Sprint("app/", i, "/..", name), "a")
			}
		}
		f.passAsset(formatChunkPath(0), "a")
		f.passAsset(formatChunkPath(1), "a")
		passVariants(0)
		for i := range 10 { // here the random hosts precede the real request
			f.passAsset(fmt.Sprint("host", i, strings.TrimPrefix(formatChunkPath(2), "app")), "a")
		}
		for number := 2; number < 6; number++ {
			time.Sleep(time.Second)
			f.passAsset(formatChunkPath(number), "a")
			passVariants(number)
		}
		f.changePool(upstream.DeployState{})
		for number := range 6 {
			f.expectCopy(formatChunkPath(number), "", "a")
		}
	})
}

func TestStore_RecoversFromDamagedFiles(t *testing.T) {
	runStoreTest(t, 8, func(t *testing.T, f *storeFixture) {
		f.passAsset(hashedPath, "abc")
		f.changePool(upstream.DeployState{})
		truncateCopy := func() {
			path := f.directory.getPath(f.listFiles()[0])
			info, err := os.Stat(path)
			expect.NoError(t, err)
			expect.NoError(t, os.Truncate(path, info.Size()-1))
		}
		truncateCopy()
		f.expectCopy(hashedPath, "", "")
		expect.NoError(t, os.WriteFile(f.directory.getPath(temporaryFileName), []byte("from a killed process"), 0o600))
		f.passAsset(hashedPath, "abc")
		f.expectCopy(hashedPath, "", "abc")
		expect.NoFile(t, f.directory.getPath(temporaryFileName))

		truncateCopy()
		expect.Len(t, "the files after a restart", f.openInOtherProcess(f.fake).listFiles(), 0)
	})
}

func TestStore_ServesFromMemoryWhileDirectoryIsLocked(t *testing.T) {
	f := newStoreFixture(t, 1<<20)
	f.fake.lastChange = time.Now()
	lock, err := f.directory.acquireLock()
	expect.NoError(t, err)
	req := newRequest(hashedPath, "")
	recorder := f.startRecording(req, "", 1)
	recorder.Attach(&chunkSource{[]string{"a"}, io.EOF}, nil)
	_, _ = readSource(recorder)
	expect.True(t, "the copy is available", f.OpenCopy(req, tasktest.DirectWaiter{}) != nil)
	expect.Len(t, "the files", f.listFiles(), 0)

	lock.Close()
	f.writer.waitUntilIdle(nil)
	expect.Len(t, "the files", f.listFiles(), 1)
}
