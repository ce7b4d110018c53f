package worker

import (
	"context"
	"os"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/drain/control"
)

// collectStatus returns the gateway's status, or [drain.ErrSuperseded] if controller
// is closed. It queries etcd only if includeFleet is true.
func (c *components) collectStatus(ctx context.Context, controller *control.Controller, includeFleet bool) (admin.Status, error) {
	state, err := controller.GetStatus(ctx, includeFleet && c.fleet != nil)
	if err != nil {
		return admin.Status{}, err
	}
	helloResponse := c.supervisor.helloResponse
	status := admin.Status{
		PID: helloResponse.SupervisorPID, Generation: helloResponse.Generation, Version: c.version, Stopping: c.status.isStopping(),
		Binary: c.getBinaryFileStatus(), Config: c.getConfigFileStatus(), StateDir: c.cfg.StateDir, Addresses: c.addresses,
		FailedUpgrade: c.status.lastUpgradeFailure.Load(), Traffic: c.aggregator.CollectTotal(),
		Pools: state.Pools, Orders: state.Drains, Fleet: state.Fleet, Deploys: state.Deploys, Pauses: state.Pauses,
	}
	for _, certificate := range c.tls.ListCertificates() {
		status.Certificates = append(status.Certificates, admin.Certificate(certificate))
	}
	for _, other := range state.OtherGenerations {
		other.Activity.Remaining = inferRemainingConns(other.Activity)
		if other.IsUnresponsive {
			other.Activity.State = admin.Silent
		}
		status.Generations = append(status.Generations, admin.Generation{Number: other.Number, PID: other.PID, Activity: other.Activity})
	}
	status.Generations = append(status.Generations, admin.Generation{Number: helloResponse.Generation, PID: os.Getpid(), Activity: c.getActivity()})
	return status, nil
}

func (c *components) getActivity() drain.Activity {
	counts := c.proxy.Stats()
	return drain.Activity{
		State: c.status.getPhase().String(), Version: c.version, Started: c.startTime, IO: c.io,
		Connections: counts.ConnectionCount, Requests: counts.RequestCount, Tunnels: counts.TunnelCount,
		ReplaySpaceUsed: counts.ReplaySpaceUsed, Remaining: c.listRemainingConns(),
	}
}

func (c *components) getBinaryFileStatus() admin.OnDisk {
	path := c.supervisor.helloResponse.BinaryPath
	info, err := os.Stat(path)
	isUnchanged := err == nil && os.SameFile(info, c.binaryInfo) && info.ModTime().Equal(c.binaryInfo.ModTime())
	return admin.OnDisk{Path: path, Changed: !isUnchanged}
}

func (c *components) getConfigFileStatus() admin.OnDisk {
	if c.cfg.Path == "" {
		return admin.OnDisk{}
	}
	digest, _ := config.ComputeDigest(c.cfg.Path) // a missing file counts as changed
	return admin.OnDisk{Path: c.cfg.Path, Changed: digest != c.cfg.Digest}
}
