package failover

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestRetry_OnlyMethodsRegisteredAsIdempotent(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := fixture.Start(t, testenv.FormatAppPool(origin.Addr))
	for method := range strings.FieldsSeq("QUERY PROPFIND REPORT SEARCH MKCOL MOVE PROPPATCH UNLOCK VERSION-CONTROL") {
		client := gateway.Dial()
		client.SendRequest(method, "/", "body")
		origin.WaitForRequest().Reset()
		retry := origin.WaitForRequest()
		retry.Respond(200, retry.ReadBody())
		expect.Equal(t, "the body of the retried "+method, client.ExpectStatus(200).Body, "body")
	}
	for method := range strings.FieldsSeq("POST PATCH LOCK PURGE query") {
		client := gateway.Dial()
		client.SendRequest(method, "/", "body")
		origin.WaitForRequest().Reset()
		client.ExpectStatus(502)
	}
}
