package migration

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// On Linux, the replay copy of such a body is in a pipe until a retry or a handover needs it.
func TestMigration_RetriesSplicedUpload(t *testing.T) {
	for _, partSize := range []int{300 << 10, 3 << 20} { // the larger copy continues in a file
		t.Run(fmt.Sprint(partSize), func(t *testing.T) {
			t.Parallel()
			g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: never}")
			content, client := fixture.GenerateBytes(3*partSize), g.Dial()
			client.Send(fmt.Sprintf("PUT /upload HTTP/1.1\r\nHost: app\r\nContent-Length: %d\r\n\r\n", len(content)))
			forwardPart := func(request *testenv.Request, index int) {
				part := content[index*partSize:][:partSize]
				fixture.SendAsync(&client.RawConn, part)
				expect.EqualBytes(t, fmt.Sprint("part ", index), request.Read(partSize), part)
			}
			failing := origin.WaitForRequest()
			forwardPart(failing, 0)
			upgradeAndWait(g)
			forwardPart(failing, 1)
			failing.Reset()

			retried := origin.WaitForRequest()
			expect.EqualBytes(t, "the replayed parts", retried.Read(2*partSize), content[:2*partSize])
			forwardPart(retried, 2)
			retried.Send("HTTP/1.1 204 No Content\r\n\r\n")
			client.ExpectStatus(http.StatusNoContent)
			expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/upload").Verdicts(), []string{"may_have_run", "answered"})
		})
	}
}
