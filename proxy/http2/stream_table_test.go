package http2

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestStreamTable_MatchesMap(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		table, expected, lastID := streamTable{}, map[uint32]*Stream{}, uint32(1)
		for range 2000 {
			id := lastID - random.Uint32N(min(lastID, 8<<random.IntN(6))+1) // even IDs and zero occur too
			if random.IntN(4) == 0 {
				lastID += 2 + 2*random.Uint32N(3) // a client may skip IDs
				id, expected[lastID] = lastID, new(Stream)
				table.add(id, expected[id])
			} else if random.IntN(4) > 0 {
				table.remove(id)
				delete(expected, id)
			}
			expect.Equal(t, fmt.Sprintf("seed %d: stream %d", seed, id), table.find(id), expected[id])
			expect.Equal(t, "count", table.count, len(expected))
		}
		for id, s := range expected {
			expect.Equal(t, fmt.Sprintf("seed %d: stream %d", seed, id), table.find(id), s)
		}
	}
}
