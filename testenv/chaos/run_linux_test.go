package main

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

var seed = flag.Uint64("seed", rand.Uint64N(1e6), "repeats the run with this seed")

func TestMain(m *testing.M) {
	serveIfUpstream()
	os.Exit(m.Run())
}

func TestChaos_ShortRunKeepsEveryGuarantee(t *testing.T) {
	testenv.RequireProgram(t, "ss")
	o := options{Seed: *seed, Duration: 18 * time.Second, IO: getDefaultIO(), Ebbgate: testenv.BuildBinary(t)}
	err := runChaos(t.Context(), o, t.Output())
	// In a short run, every fault may miss one kind of request. A violation is never retried.
	if errors.Is(err, errIncompleteRun) {
		t.Log(err)
		o.Seed++
		err = runChaos(t.Context(), o, t.Output())
	}
	expect.NoError(t, err)
}
