package socket

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestTeePipePool_CountsGrownPipesAgainstItsLimit(t *testing.T) {
	var pool teePipePool
	grown := pool.acquire()
	expect.True(t, "the first reservation", pool.reserveUnits(grownTeeUnits-1))
	grown.unitCount = grownTeeUnits
	acquireAll := func() (pipeCount int) {
		for pool.acquire() != nil {
			pipeCount++
		}
		return pipeCount
	}
	expect.Equal(t, "the other pipes", acquireAll(), maxTeeUnits-grownTeeUnits)
	expect.False(t, "a reservation at the limit", pool.reserveUnits(1))
	pool.release(grown)
	expect.Equal(t, "the pipes that replace the grown pipe", acquireAll(), grownTeeUnits)
}
