//go:build race

package testenv

import (
	"debug/buildinfo"
	"runtime/debug"
	"slices"
	"testing"
)

func TestBuildBinary_UsesRaceDetectorWithTest(t *testing.T) {
	info, err := buildinfo.ReadFile(BuildBinary(t))
	failOnError(t, err)
	if !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Errorf("built with %v", info.Settings)
	}
}
