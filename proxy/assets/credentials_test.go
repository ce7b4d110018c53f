package assets

import (
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestCloneAnonymously_KeepsOnlyAnonymousFields(t *testing.T) {
	const keptFields = "Host: a|Accept-Encoding: gzip|X-Forwarded-For: 192.0.2.1|X-Origin-Secret: shared|X-Tenant: a"
	req := newRequest(hashedPath, keptFields+`|Cookie: session=1|Authorization: Bearer 1|Client-Cert: :AA==:|X-Origin-Secret: own|Remote-Groups: staff|If-None-Match: "1"|Range: bytes=0-`)
	req.HasConnectionCredentials = true
	req.RouteHeaders = []config.Header{{Name: "x-origin-secret", Value: config.Template{{Text: "shared"}}}}
	responseFields := parseFields("Vary: x-tenant, Cookie")
	clone := req.cloneAnonymously(responseFields)
	expect.Equal(t, "the fields", formatFields(clone.Fields), keptFields)
	expect.True(t, "isAnonymous", clone.isAnonymous(responseFields))
}

func TestIsAnonymous_RejectsUnknownHeaders(t *testing.T) {
	for fields, expected := range map[string]bool{
		`User-Agent: a|sec-ch-ua-mobile: ?0|Sec-Fetch-Dest: script|If-None-Match: "1"`: true,
		"Cookie: affinity=1":      true,
		"Cookie: session=1":       false,
		"Tailscale-User-Login: a": false,
		"X-Forwarded-Groups: a":   false,
	} {
		req := newRequest(hashedPath, fields)
		req.AffinityCookies = map[string]bool{"affinity": true}
		expect.Equal(t, fields, req.isAnonymous(nil), expected)
	}
}

func TestFetchHistory_ExpiresEarlyAfterFailure(t *testing.T) {
	var history fetchHistory
	key, now := digest{1}, time.Now()
	expect.True(t, "the first request", history.tryAdd(key, now))
	expect.False(t, "just before fetchRepeatInterval", history.tryAdd(key, now.Add(fetchRepeatInterval-1)))
	now = now.Add(fetchRepeatInterval)
	expect.True(t, "at fetchRepeatInterval", history.tryAdd(key, now))
	history.recordFailure(key, now)
	expect.False(t, "just before fetchRetryInterval", history.tryAdd(key, now.Add(fetchRetryInterval-1)))
	expect.True(t, "at fetchRetryInterval", history.tryAdd(key, now.Add(fetchRetryInterval)))
}
