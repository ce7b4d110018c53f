package etcd

import (
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestMemberList_DetectsLostChanges(t *testing.T) {
	list := memberList{CreateRevision: 4, ModRevision: 20, Version: 3}
	for name, test := range map[string]struct {
		stored   []*mvccpb.KeyValue
		expected bool
	}{
		"unchanged":              {[]*mvccpb.KeyValue{{CreateRevision: 4, ModRevision: 20, Version: 3}}, false},
		"changed since":          {[]*mvccpb.KeyValue{{CreateRevision: 4, ModRevision: 30, Version: 4}}, false},
		"deleted":                {nil, true},
		"deleted and created":    {[]*mvccpb.KeyValue{{CreateRevision: 25, ModRevision: 40, Version: 9}}, true},
		"restored from a backup": {[]*mvccpb.KeyValue{{CreateRevision: 4, ModRevision: 9, Version: 2}}, true},
		"restored and changed":   {[]*mvccpb.KeyValue{{CreateRevision: 4, ModRevision: 11, Version: 3}}, true},
	} {
		if isNewer := list.isNewerThan(test.stored); isNewer != test.expected {
			t.Errorf("%s: isNewerThan = %v, expected %v", name, isNewer, test.expected)
		}
	}
}
