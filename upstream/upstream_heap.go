package upstream

import "slices"

// scheduleKey orders the upstreams in an upstreamHeap. Ties in load are broken by stride scheduling:
// each pick adds stride to pass, and stride is inversely proportional to the weight.
type scheduleKey struct {
	load         uint64 // requests in flight multiplied by stride; zero for round_robin
	pass         uint64 // the virtual time of its next pick
	pickSequence uint64 // sequence number of its last pick; keeps upstreams with an equal pass in rotation
	stride       uint64
	heapIndex    int
	batch        pickBatch
}

func (k *scheduleKey) isBefore(other *scheduleKey) bool {
	switch {
	case k.load != other.load:
		return k.load < other.load
	case k.pass != other.pass:
		return k.pass < other.pass
	}
	return k.pickSequence < other.pickSequence
}

// upstreamHeap is a min-heap of the upstreams of one rank. Its root is the next pick.
type upstreamHeap []*Upstream

func (h *upstreamHeap) add(u *Upstream) {
	u.heapIndex, *h = len(*h), append(*h, u)
	h.fix(u)
}

func (h *upstreamHeap) remove(u *Upstream) {
	last := len(*h) - 1
	moved := (*h)[last]
	if *h = slices.Delete(*h, last, last+1); moved != u {
		moved.heapIndex = u.heapIndex
		h.fix(moved)
	}
}

// fix restores the heap order after u's scheduleKey has changed. It runs twice per request with
// Pool.mu held, so it avoids the indirect calls of container/heap.
func (h *upstreamHeap) fix(u *Upstream) {
	upstreams, i := *h, u.heapIndex
	for parent := (i - 1) / 2; i > 0 && u.isBefore(&upstreams[parent].scheduleKey); parent = (i - 1) / 2 {
		upstreams[i] = upstreams[parent]
		upstreams[i].heapIndex, i = i, parent
	}
	for child := 2*i + 1; child < len(upstreams); child = 2*i + 1 {
		if child+1 < len(upstreams) && upstreams[child+1].isBefore(&upstreams[child].scheduleKey) {
			child++
		}
		if !upstreams[child].isBefore(&u.scheduleKey) {
			break
		}
		upstreams[i] = upstreams[child]
		upstreams[i].heapIndex, i = i, child
	}
	upstreams[i], u.heapIndex = u, i
}

// findFirst returns the best upstream in the subtree at index i that is not in skip, or nil.
func (h *upstreamHeap) findFirst(i int, skip []*Upstream) *Upstream {
	if i >= len(*h) {
		return nil
	}
	if u := (*h)[i]; !slices.Contains(skip, u) {
		return u
	}
	left, right := h.findFirst(2*i+1, skip), h.findFirst(2*i+2, skip)
	if left == nil || right != nil && right.isBefore(&left.scheduleKey) {
		return right
	}
	return left
}
