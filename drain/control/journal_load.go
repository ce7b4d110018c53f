package control

import (
	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/clock"
	"github.com/ebbgate/ebbgate/drain/journal"
	"github.com/ebbgate/ebbgate/drain/state"
)

// loadJournal reads the journal, restores its deadlines and reconciles it with the config.
func loadJournal(options Options) (*journal.Contents, *clock.Timeline, error) {
	contents, err := journal.Read(options.Config.StateDir)
	if err != nil {
		return nil, nil, err
	}
	timeline := clock.RestoreTimeline(options.Clock, contents.Clock, contents.Timestamps())
	hasPredecessor := options.Reports != nil
	overriddenPools, err := contents.ApplyConfig(options.Config, contents.ConfigRecord, getStartMode(options.PreferConfig, hasPredecessor))
	if err != nil {
		return nil, nil, err
	}
	for _, pool := range overriddenPools {
		options.Log.Warn("the file's upstreams replace those set through the API", "pool", pool)
	}
	if options.Fleet == nil {
		contents.ClearFleetMembership()
		if !hasPredecessor {
			contents.Deploys.RestartStagedPhases()
		}
	}
	return &contents, timeline, nil
}

func getStartMode(preferConfig, hasPredecessor bool) state.StartMode {
	switch {
	case !preferConfig:
		return state.NormalUpgrade
	case hasPredecessor:
		return state.ForcedUpgrade
	}
	return state.ColdStart
}

// CheckJournal returns the error with which [NewController] would fail now. A new
// generation calls it before it asks its predecessor to stop serving.
func CheckJournal(cfg *config.Config, preferConfig bool) error {
	_, _, err := loadJournal(Options{Config: cfg, PreferConfig: preferConfig, Reports: map[string]StatusReport{}, Log: hclog.NewNullLogger()})
	return err
}

// MustJoinFleet reports whether the journal shows that this gateway is not registered
// in cfg's fleet. It returns false for a damaged journal, which [NewController] reports.
func MustJoinFleet(cfg *config.Config) bool {
	contents, err := journal.Read(cfg.StateDir)
	return err == nil && !contents.Fleet.IsRegisteredIn(cfg)
}
