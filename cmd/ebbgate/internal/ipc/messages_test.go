package ipc

import (
	"encoding/json"
	"strings"
	"testing"
)

// expectRoundTrip receives a golden message to which an unknown field has been added.
// It expects that encoding the result gives the golden message again.
func expectRoundTrip[M Message](t *testing.T, golden string) {
	t.Helper()
	local, remote := newSocketPair(t)
	go func() {
		_, _ = remote.Write(encodeFrame(`{"later":{"kind":[1]},` + golden[1:]))
		remote.Close()
	}()
	message, err := (&Conn[M]{UnixConn: local}).Receive()
	if err != nil {
		t.Fatalf("%s: %v", golden, err)
	}
	expected := strings.NewReplacer("\n", "", "\t", "").Replace(golden)
	if actual, _ := json.Marshal(message); string(actual) != expected {
		t.Errorf("the re-encoded message is\n%s\nexpected\n%s", actual, expected)
	}
}

func TestSupervisorMessage_KeepsVersion1(t *testing.T) {
	for _, golden := range []string{
		`{"hello":{"protocol":1,"keeper":"K","pid":7,"version":"1.0"}}`,
		`{"welcome":{"protocol":1,"keeper_pid":1,"generation":2,"binary":"/bin/ebbgate","force":true,
			"listeners":[":80"],"restart":"why","config":"e30="}}`,
		`{"serving":{"shutdown":{"delay_ns":1,"timeout_ns":2},"linger_ns":3,"max_generations":4,
			"descriptors":[":80","program"],"memento":1,"args":["generation"],"env":["A=b"],"config":"e30="}}`,
		`{"handed_over":{"moved":1,"remaining":2}}`,
		`{"retired":{}}`,
		`{"reopen":{}}`,
		`{"upgrade":{"ticket":1,"force":true}}`,
		`{"upgrade_failed":{"time":"2027-01-01T00:00:00Z","reason":"why"}}`,
		`{"outcome":{"ticket":1,"upgraded":{"generation":2,"pid":7,"version":"b","previous_version":"a","took_seconds":0.5,"moved":1,"remaining":2},"error":"why"}}`,
		`{"stop":{"delay_ns":1,"timeout_ns":2,"alone":true}}`,
		`{"finished":{"cut":1,"error":"why"}}`,
		`{"dismiss":{"cut":1,"killed":2}}`,
	} {
		expectRoundTrip[SupervisorMessage](t, golden)
	}
}

func TestLeaderMessage_KeepsVersion1(t *testing.T) {
	const times = `"start":"2027-01-01T00:00:00Z","deadline":"2027-01-01T00:00:30Z"`
	for _, golden := range []string{
		`{"protocol":1,"follow":{"holder":"1-x"}}`,
		`{"invitation":{"format":1}}`,
		`{"consignment":{"fds":[2],"parcels":"YW55IGZvcm1hdA=="}}`,
		`{"receipt":[0,1,2]}`,
		`{"adjourn":{}}`,
		`{"protocol":1,"succeed":{}}`,
		`{"protocol":1,"refusal":"why"}`,
		`{"protocol":1,"directive":{"orders":{
			"drains":[{"number":1,` + times + `,"target":"10.0.0.1"}],
			"pools":{"app":{"added":["a:80"],"removed":[{"number":2,` + times + `,"address":"b:80"}]}}},"round":3}}`,
		`{"events":[{"id":1,"time":"2027-01-01T00:00:00Z","kind":"request","message":"502","request_id":"r"}],
			"report":{"holder":"1-x","round":3,
			"orders":{"1":{"in_flight":1,"pending":2,"finished":3,"reconnected":4,"cut":5}},
			"busy":[{"pool":"app","address":"a:80","in_flight":1}],
			"activity":{"state":"lingering","version":"1.0","connections":1,"requests":2,"tunnels":3}}}`,
		`{"protocol":1,"bequest":{"health":{"listings":{"names":{"a":["10.0.0.1"]}},
			"pools":{"app":[{"address":"10.0.0.1:80","health":"up","state":"ready","since":"2027-01-01T00:00:00Z"}]}}}}`,
	} {
		expectRoundTrip[LeaderMessage](t, golden)
	}
}

// These messages set the optional fields that TestLeaderMessage_KeepsVersion1 omits. The types of
// those fields belong to other packages. Without this test, a renamed JSON tag in such a package would
// go undetected.
func TestLeaderMessage_KeepsVersion1OptionalFields(t *testing.T) {
	const timestamp = `"2027-01-01T00:00:00Z"`
	for _, golden := range []string{
		`{"follow":{"holder":"1-x","mirrors":true}}`,
		`{"traffic":{"app":{"statuses":{"200":1},"errors":{"connection_refused":2},"retries":{"unsent":3},
			"held":4,"durations":{"0.005":5},"duration_sum_us":6}}}`,
		`{"listings":{"pools":{"app":{"source":"dns a","answered":` + timestamp + `,"empty_since":` + timestamp + `,
			"entries":[{"address":"a.example:80","absolute":true,"duty":1,"weight":2,"priority":3,"since":` + timestamp + `}]}},
			"names":{"a":["10.0.0.1"]}}}`,
		`{"directive":{"orders":{},"round":1,"clock":{"wall":` + timestamp + `,"monotonic_ns":1,"clock_id":"c"}}}`,
		`{"view":{"pools":{"app":{"discovered":true,"entries":[{"address":"a:80"}],
			"upstreams":[{"address":"10.0.0.1:80","verified_as":"a","health":"up","cause":"why",
			"leaving":{"how":"header","since":` + timestamp + `,"heard":` + timestamp + `,"confirmed":true},"ejected_until":` + timestamp + `}],
			"tls":{"ca":"ca","server_name":"a","insecure_skip_verify":true,"cert":"c","key":"k"}}},
			"routes":{"/":"app"},"names":{"a":["10.0.0.1"]},"access_rules":"r","closed":true}}`,
		`{"bequest":{"health":{"listings":{},
			"pools":{"app":[{"address":"10.0.0.1:80","verified_as":"a","health":"up","checked":true,"cause":"why","unverified":true,
			"ejected_until":` + timestamp + `,"state":"ready","since":` + timestamp + `,"warming_since":` + timestamp + `}]},"secret":"s"},
			"reports":{"1-x":{"holder":"1-x","round":0,"orders":null,
			"activity":{"state":"","version":"","connections":0,"requests":0,"tunnels":0}}},
			"events":[{"id":1,"time":` + timestamp + `,"kind":"process","message":"m"}],
			"traffic":{"total":{"app":{"held":2,"duration_sum_us":0}},"heard":{"1-x":{"app":{"held":1,"duration_sum_us":0}}}},
			"time_left_ns":1,"ticket_keys":[{"secret":"AQI=","made":` + timestamp + `}]}}`,
	} {
		expectRoundTrip[LeaderMessage](t, golden)
	}
}

func TestLeaderMessage_KeepsHandoverFormat2(t *testing.T) {
	for _, golden := range []string{
		`{"follow":{"holder":"1-x","mirrors":true,"handover_format":2}}`,
		`{"group_types":"AQI="}`,
		`{"group_batch":{"groups":[{"bytes":1,"fds":2}]}}`,
		`{"report":{"holder":"1-x","round":0,"orders":null,"activity":{"state":"","version":"","connections":1,"requests":0,"tunnels":0,
			"remaining":[{"reason":"fips_mode","connections":1,"description":"why"}]}}}`,
		`{"report":{"holder":"1-x","round":0,"orders":null,"activity":{"state":"","version":"","connections":0,"requests":0,"tunnels":0,"remaining":[]}}}`,
	} {
		expectRoundTrip[LeaderMessage](t, golden)
	}
}
