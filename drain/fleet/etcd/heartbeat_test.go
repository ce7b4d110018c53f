package etcd

import "testing"

func TestWatchProgress_FailsOnlyIfWatchStaysBehind(t *testing.T) {
	type heartbeat struct {
		stored, delivered int64
		isApplying        bool
	}
	for name, test := range map[string]struct {
		heartbeats []heartbeat
		isStalled  bool
	}{
		"idle":                  {[]heartbeat{{5, 9, false}, {5, 9, false}, {5, 9, false}}, false},
		"an event is in flight": {[]heartbeat{{5, 5, false}, {6, 5, false}, {7, 6, false}}, false},
		"a backlog advances":    {[]heartbeat{{9, 5, false}, {12, 6, false}, {15, 7, false}}, false},
		"a slow journal write":  {[]heartbeat{{6, 5, true}, {6, 5, true}}, false},
		"no event arrives":      {[]heartbeat{{5, 5, false}, {6, 5, false}, {6, 5, false}}, true},
	} {
		var progress watchProgress
		var err error
		for _, h := range test.heartbeats {
			if err != nil {
				t.Errorf("%s: checkStalled failed before the last heartbeat: %v", name, err)
			}
			progress.deliveredRevision.Store(h.delivered)
			progress.isApplying.Store(h.isApplying)
			err = progress.checkStalled(h.stored)
		}
		if (err != nil) != test.isStalled {
			t.Errorf("%s: checkStalled returned %v, expected an error: %v", name, err, test.isStalled)
		}
	}
}
