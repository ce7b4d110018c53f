package upstream

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

type countingProber struct{ count atomic.Int64 }

func (p *countingProber) Probe(context.Context, Check) error {
	p.count.Add(1)
	return nil
}

func TestCheckThrottle_KeepsRunQueueShort(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // with one processor, the count measures the run queue's length
	const poolCount = 10000
	cfg, prober := new(config.Config), new(countingProber)
	for i := range poolCount {
		p := withHealthCheck(newNamedPoolConfig(fmt.Sprint("pool", i), a))
		p.Health.Interval = time.Hour
		cfg.Pools = append(cfg.Pools, p)
	}
	set := New(cfg, Options{Log: hclog.NewNullLogger(), Prober: prober})
	defer set.Close()
	set.Start()

	var maxPerYield int64
	for before := int64(0); before < poolCount; runtime.Gosched() {
		count := prober.count.Load()
		maxPerYield, before = max(maxPerYield, count-before), count
	}
	if maxPerYield > poolCount/10 {
		t.Fatalf("%d checks ran during one Gosched, expected at most %d", maxPerYield, poolCount/10)
	}
}
