package supervisor

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
)

// receiveStallTimeout limits the time between two reads of one message from a generation, because the
// event loop is blocked meanwhile. The generation is killed when this timeout expires.
const receiveStallTimeout = 2 * time.Second

// serveChild reads a new generation's Hello, and then has the event loop register it.
func (s *Supervisor) serveChild(conn *ipc.SupervisorConn) {
	message, err := conn.Receive()
	if err != nil || message.Hello == nil {
		conn.Close()
		return
	}
	osProcess, _ := os.FindProcess(message.Hello.PID) // fails only on Windows
	c := &child{Hello: *message.Hello, conn: conn, process: osProcess}
	s.calls <- func() {
		if s.registerChild(c) {
			go s.watchChild(c, conn, osProcess)
		}
	}
}

// watchChild makes the event loop handle each message from c, and finally c's exit.
// The event loop does the reading, so a re-exec never loses part of a message.
func (s *Supervisor) watchChild(c *child, conn *ipc.SupervisorConn, osProcess *os.Process) {
	for isOpen := make(chan bool); ; {
		conn.WaitUntilReadable()
		s.calls <- func() {
			message, fds, err := conn.ReceiveWithStallTimeout(receiveStallTimeout)
			// A generation's connection closes only when the process exits.
			if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
				s.log.Error("killing a generation whose message is incomplete or invalid", "generation", c.generation, "pid", c.PID, "error", err)
				_ = osProcess.Kill()
			}
			isOpen <- err == nil
			s.handleMessage(c, message, fds)
		}
		if !<-isOpen {
			break
		}
	}
	// Wait fails immediately if the process has been reaped or is its predecessor's child.
	_, _ = osProcess.Wait()
	s.calls <- func() { s.handleChildExit(c) }
}

// reapChildren reaps every child process that has exited. If the supervisor is
// PID 1, those include processes that are not generations.
func (s *Supervisor) reapChildren() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		s.handleReapedProcess(pid)
	}
}
