package supervisor

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
)

// startTimeoutExtension is much longer than the interval between two WaitReason messages.
const startTimeoutExtension = time.Minute

// getActivatedListeners returns the sockets from systemd socket activation. Each is
// named by the address that a config would use for it.
func getActivatedListeners() (ipc.Descriptors, error) {
	activated := ipc.Descriptors{}
	for _, file := range activation.Files(true) {
		listener, err := net.FileListener(file)
		file.Close()
		tcpListener, ok := listener.(*net.TCPListener)
		if err != nil || !ok {
			return nil, fmt.Errorf("socket %s from systemd is not a TCP listener; give the socket unit only ListenStream= ports, and Accept=no", file.Name())
		}
		address := tcpListener.Addr().(*net.TCPAddr)
		name := address.String()
		if address.IP.IsUnspecified() {
			name = ":" + strconv.Itoa(address.Port)
		}
		err = activated.AddDuplicate(ipc.FormatSocketName(name, activated.CountSockets(name)), tcpListener)
		tcpListener.Close()
		if err != nil {
			return nil, err
		}
	}
	return activated, nil
}

// A systemdNotifier sends one sd_notify(3) message.
type systemdNotifier func(message string)

// sendToSystemd is the systemdNotifier outside unit tests. It does nothing unless
// $NOTIFY_SOCKET is set.
func (s *Supervisor) sendToSystemd(message string) {
	if _, err := daemon.SdNotify(false, message); err != nil {
		s.log.Warn("could not notify systemd", "error", err)
	}
}

// notifyWaiting shows reason in "systemctl status". It also extends TimeoutStartSec,
// so that systemd does not end a start that is still retrying.
func (send systemdNotifier) notifyWaiting(reason string) {
	send(fmt.Sprintf("STATUS=%s\nEXTEND_TIMEOUT_USEC=%d", strings.ReplaceAll(reason, "\n", " "), startTimeoutExtension.Microseconds()))
}

func (send systemdNotifier) notifyReady(current *child) {
	send(fmt.Sprintf("%s\nSTATUS=generation %d serves version %s", daemon.SdNotifyReady, current.generation, current.Version))
}

func (send systemdNotifier) notifyReloading() {
	send(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// notifyStopping also extends TimeoutStopSec to maxDuration, the longest that the shutdown can take.
func (send systemdNotifier) notifyStopping(maxDuration time.Duration) {
	send(fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, maxDuration.Microseconds()))
}
