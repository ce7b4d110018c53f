package migration

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// connectToFakeLeader returns a follower's connection and the leader's end of it.
func connectToFakeLeader(t *testing.T) (*ipc.LeaderClient, *ipc.LeaderConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	expect.NoError(t, err)
	var conns [2]*ipc.LeaderConn
	for i, fd := range fds {
		conn, err := ipc.OpenSocket(fd, net.FileConn)
		expect.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		conns[i] = &ipc.LeaderConn{UnixConn: conn.(*net.UnixConn)}
	}
	return ipc.NewLeaderClient(conns[0]), conns[1]
}

func TestWaitForAck_ResultsAfterLeaderDisconnects(t *testing.T) {
	type results = []ipc.TransferResult
	ack := ipc.LeaderMessage{BatchAck: results{ipc.TransferAdopted, ipc.TransferRejectedByConfig}}
	shortAck := ipc.LeaderMessage{BatchAck: results{ipc.TransferRefused}}
	closeMessage := ipc.LeaderMessage{Close: &struct{}{}}
	for _, test := range []struct {
		name     string
		messages []ipc.LeaderMessage
		expected results
	}{
		{"acknowledgement", []ipc.LeaderMessage{ack}, ack.BatchAck},
		{"acknowledgement and Close", []ipc.LeaderMessage{ack, closeMessage}, ack.BatchAck},
		{"only Close", []ipc.LeaderMessage{closeMessage}, results{ipc.TransferRefused, ipc.TransferRefused}},
		{"no message", nil, results{ipc.TransferUnknown, ipc.TransferUnknown}},
		{"acknowledgement of the wrong length", []ipc.LeaderMessage{shortAck}, results{ipc.TransferUnknown, ipc.TransferUnknown}},
	} {
		t.Run(test.name, func(t *testing.T) {
			client, leader := connectToFakeLeader(t)
			for _, message := range test.messages {
				expect.NoError(t, leader.Send(message))
			}
			leader.Close()
			<-client.Done()
			expect.EqualSlices(t, "the results", waitForAck(client, 2), test.expected)
		})
	}
}
