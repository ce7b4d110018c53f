package events

import (
	"testing"

	"github.com/ebbgate/ebbgate/drain"
)

func TestLog_RequestEventsDoNotEvictOtherEvents(t *testing.T) {
	var predecessor, successor Log
	predecessor.Open(nil)
	predecessor.Record(drain.Event{Kind: drain.OrderEvent})
	for range 3 * maxEventCount {
		predecessor.Record(drain.Event{Kind: drain.RequestEvent})
	}
	successor.Record(drain.Event{Kind: drain.ProcessEvent})
	successor.Open(predecessor.Close())

	events, _ := successor.Select(drain.EventFilter{})
	first, last := events[0], events[len(events)-1]
	if len(events) != maxEventCount+2 || first.Kind != drain.OrderEvent || last.Kind != drain.ProcessEvent || last.ID != 3*maxEventCount+2 {
		t.Fatalf("%d events, from %+v to %+v", len(events), first, last)
	}
}
