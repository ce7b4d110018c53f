package control_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/journal"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// Every operation rewrites the journal, so an operation's cost is proportional to the journal's size.
func TestJournal_DoesNotGrowWithAddRemovePairs(t *testing.T) {
	t.Parallel()
	g, a := startWithTwoUpstreams(t)
	g.MustRun("remove", "app", a.Addr)
	client := g.NewAdminClient()
	getAddress := func(index int) string { return fmt.Sprintf("unix:%s/%03d.sock", g.Dir, index) }
	runPairs := func(firstIndex, pairCount int) (journalSize int64) {
		for index := firstIndex; index < firstIndex+pairCount; index++ {
			subject := drain.Subject{Pool: "app", Target: getAddress(index)}
			_, err := client.Admit(t.Context(), drain.Admission{Subject: subject})
			expect.NoError(t, err)
			_, err = client.Drain(t.Context(), drain.Request{Subject: subject})
			expect.NoError(t, err)
		}
		info, err := os.Stat(filepath.Join(g.StateDir, journal.FileName))
		expect.NoError(t, err)
		return info.Size()
	}

	if firstSize, secondSize := runPairs(0, 40), runPairs(40, 40); secondSize > firstSize*5/4 {
		t.Fatalf("the journal has %d bytes after 40 pairs, and %d after 80", firstSize, secondSize)
	}
	expect.Contains(t, g.MustRun("remove", "app", getAddress(0)).Stdout, "was removed from app")
	g.Upgrade()
	expectServedBy(g, "b")
}
