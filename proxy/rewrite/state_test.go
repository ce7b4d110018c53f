package rewrite

import (
	"net/netip"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestRewriter_ImportMarksResponseAsExporterWould(t *testing.T) {
	original, _ := beginRelease("/?ebbgate-preview=TOKEN", "Accept: text/html")
	original.isHTTPS, original.affinityToken = true, []byte("token")
	original.release.pagePoolID, original.release.pin = "aa", upstream.ReleasePin{Number: 7, IsNewSet: true}
	state := original.Export()
	var expected, actual message.Response
	original.markResponse(&expected)
	expectedFields := formatFields(expected.Fields)
	expect.Contains(t, expectedFields, "ebbgate-preview-bb=TOKEN", "__Secure-ebbgate-release-aa=7.new", "Clear-Site-Data", "private")
	clear(original.Scratch) // the next exchange reuses the buffer

	imported := newRewriter(netip.IPv6Loopback(), "Accept: text/html")
	imported.Import(expect.GobRoundTrip(t, state))
	imported.markResponse(&actual)
	expect.Equal(t, "fields", formatFields(actual.Fields), expectedFields)
	expect.Equal(t, "affinity token", string(imported.affinityToken), "token")
}
