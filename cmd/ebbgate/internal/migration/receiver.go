package migration

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// warningInterval is the minimum time between two warnings about refused transfers.
const warningInterval = time.Minute

// An Importer serves the groups that a Receiver adopts. [*proxy.Server] implements it.
type Importer interface {
	ImportGroup(group *handover.Group, fds *fdtable.Table) error
}

// A Receiver adopts connections from older generations. A generation creates one
// each time it becomes the leader.
type Receiver struct {
	importer Importer
	log      hclog.Logger
	// Each kind of warning has its own throttle, so that warnings about TransferRejectedByConfig do
	// not suppress those about TransferRefused.
	refusalThrottle, rejectionThrottle rate.Sometimes

	mu       sync.RWMutex // held for reading while a batch is adopted
	isClosed bool
}

// NewReceiver returns a Receiver that passes groups to importer.
func NewReceiver(importer Importer, log hclog.Logger) *Receiver {
	return &Receiver{
		importer: importer, log: log,
		refusalThrottle: rate.Sometimes{Interval: warningInterval}, rejectionThrottle: rate.Sometimes{Interval: warningInterval},
	}
}

// Close waits for batches in progress, and makes r refuse later ones. After Close, the leader adopts
// no more streams. Its final report to the next leader therefore includes every stream that it has.
func (r *Receiver) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosed = true
}

// A decodeFunc returns the group at index in a batch. It is called with consecutive indexes.
type decodeFunc func(index int) (*handover.Group, error)

// adoptBatch returns the result for each group of a batch. It takes ownership of fds. fdCounts[i] is
// the number of descriptors that belong to group i.
func (r *Receiver) adoptBatch(decode decodeFunc, fdCounts, fds []int) []ipc.TransferResult {
	r.mu.RLock()
	defer r.mu.RUnlock()
	results := repeatResult(ipc.TransferRefused, len(fdCounts))
	groupFDs, isComplete := splitBySizes(fds, fdCounts)
	if !isComplete {
		r.logRefusal(&r.refusalThrottle, socket.ErrNoDescriptors) // the kernel drops descriptors above the process's limit
	}
	if !isComplete || r.isClosed {
		socket.CloseAll(fds)
		return results
	}
	groups, decodeErrs := make([]*handover.Group, len(results)), make([]error, len(results))
	for i := range groups { // a separate loop keeps gob's tables in the CPU cache
		groups[i], decodeErrs[i] = decode(i)
	}
	for i, group := range groups {
		err := decodeErrs[i]
		if err == nil {
			err = r.importer.ImportGroup(group, fdtable.New(groupFDs[i]))
		} else {
			socket.CloseAll(groupFDs[i])
		}
		results[i] = r.classifyImport(err)
	}
	return results
}

// classifyImport returns the result of an import that returned err, and logs a failure.
func (r *Receiver) classifyImport(err error) ipc.TransferResult {
	switch {
	case err == nil:
		return ipc.TransferAdopted
	case errors.Is(err, proxy.ErrRejectedByConfig):
		r.logRefusal(&r.rejectionThrottle, err)
		return ipc.TransferRejectedByConfig
	default:
		r.logRefusal(&r.refusalThrottle, err)
		return ipc.TransferRefused
	}
}

func (r *Receiver) logRefusal(throttle *rate.Sometimes, cause error) {
	throttle.Do(func() { r.log.Warn("some connections remain in an older generation", "first_cause", cause) })
}

// splitBySizes divides values into consecutive parts. ok is false unless the parts cover values exactly.
func splitBySizes[T byte | int](values []T, sizes []int) (parts [][]T, ok bool) {
	for _, size := range sizes {
		if size < 0 || size > len(values) {
			return nil, false
		}
		parts, values = append(parts, values[:size:size]), values[size:]
	}
	return parts, len(values) == 0
}
